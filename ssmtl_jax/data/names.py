"""Says when two spellings are one name: of a level, a task or a class."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from ssmtl_jax._core.shapes import Positions

_PADDED_NUMBER = re.compile(r"([-+]?)0*(\d+)(?:(\.\d*[1-9])0*|\.0*)?")
_TRUTHS = {"true": "1", "false": "0"}
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def tidy(text: str) -> str:
    """With one Unicode form, and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def name_key(text: str) -> str:
    """What is left of tidy text whatever its case, and whatever type a file's reader gave it."""
    key = text.casefold()
    if number := _PADDED_NUMBER.fullmatch(key):
        return number[1].strip("+") + number[2] + (number[3] or "")
    return _TRUTHS.get(key) or key.rstrip(".,;") or key


def spelling_matters(texts: Iterable[str], what: str, remedy: str) -> bool:
    """Whether tidy names that share a key differ on purpose, as the genotypes AA, Aa and aa do.

    It raises where that cannot be told, as for A and a.
    """
    by_key = collections.defaultdict(list)
    for text in texts:
        by_key[name_key(text)].append(text)
    twins = [spellings for spellings in by_key.values() if len(spellings) > 1]
    if any(map(_are_codes, twins)):
        return True
    are_initials = any(by_key.keys() - {""} <= initials for initials in _INITIALS)
    for first, second, *_ in [] if are_initials else twins:
        if len(name_key(first)) == 1 and first.isalpha() and len(second) == 1:
            raise ValueError(
                f"The {what} include {first!r} and {second!r}, which may be one name or two. If "
                f"they are one, spell them alike, as with .str.upper(). If not, {remedy}."
            )
    return False


def _are_codes(spellings: list[str]) -> bool:
    """A word is in capitals, in lower case or capitalized. In a code, each letter counts."""
    if all(map(_PADDED_NUMBER.fullmatch, spellings)):
        # "1" and "1.0" are one number, but "01" and "1", or "1.1" and "1.10", may be two codes.
        return len({re.sub(r"\.0*$", "", text) for text in spellings}) > 1
    if len({text.rstrip(".,;") for text in spellings}) == 1:
        return False
    key = name_key(spellings[0])
    if len(key) > 1 and key.isalpha() and key[::2] == key[1::2]:
        return True  # pairs of alleles
    odd = [text for text in spellings if text not in (text.lower(), text.upper(), text.title())]
    odd = [text for text in odd if text != text.capitalize()]
    return len(odd) > 1 or (bool(odd) and len(key) < 4)


def one_spelling(
    names: np.ndarray, index: Positions, what: str, known: Sequence[str] | np.ndarray = ()
) -> tuple[np.ndarray, Positions]:
    """The sorted `names`, each as it is `known` or else commonest; and `index` among them."""
    if names.dtype.kind != "U":
        return names, index
    fitted = [name for name in np.asarray(known).tolist() if isinstance(name, str)]
    given, is_fitted = names.tolist(), set(fitted)
    if is_fitted.issuperset(given):
        return names, index
    fitted_keys = {name_key(tidy(name)) for name in fitted}
    # A known name in another case is that name, unless the fit or this call tells the two apart.
    texts = {tidy(name) for name in given if len(name) > 1 or name_key(name) not in fitted_keys}
    is_verbatim = len(fitted_keys) < len(fitted) or spelling_matters(texts, what, "rename one")

    def key(name: str) -> str:
        return tidy(name) if is_verbatim else name_key(tidy(name))

    order = np.argsort(np.bincount(index, minlength=len(given)), kind="stable")
    chosen = {key(given[n]): tidy(given[n]) for n in order} | {key(name): name for name in fitted}
    spelt = [name if name in is_fitted else chosen[key(name)] for name in given]
    merged, position = np.unique(spelt, return_inverse=True)
    return merged, position[index].astype(index.dtype)
