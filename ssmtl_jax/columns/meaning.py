"""Text by its meaning, through a pretrained model that the user names."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.columns.base import Cells
from ssmtl_jax.columns.vector import Vector

_MOST_REMEMBERED = 200_000
_WORTH_A_BAR = 256
_FIRST_SAFE_VERSION = 6
_INSTALL = f"pip install 'sentence-transformers>={_FIRST_SAFE_VERSION}'"


@dataclasses.dataclass(frozen=True)
class Embedded(Vector):
    """Each text becomes a vector of length one. It needs sentence-transformers 6 or later.

    No column is taken for this unasked. Each distinct text is embedded once in a process.

    Attributes:
        model: A name on the Hugging Face hub, from which it is then downloaded, or a folder. A
            saved file holds only this name. Code that comes with a model is never run.
    """

    model: str = dataclasses.field(kw_only=True)

    def recognizes(self, cells: Cells) -> bool:
        return False

    def settled(self, cells: Cells) -> Self:
        return dataclasses.replace(self, width=len(_embed(self.model, ["a"])[0]))

    def read(self, cells: Cells) -> Float[Array, "rows width"]:
        texts, index = cells.distinct
        vectors, is_filled = (
            np.full((len(texts), self.width), np.nan),
            np.array([*map(bool, texts)]),
        )
        if is_filled.any():
            found = _embed(self.model, [text for text in texts if text])
            if found.shape[1] != self.width:
                raise ValueError(
                    f"{self.model} gives {found.shape[1]} numbers for a text, but gave "
                    f"{self.width} when column {cells.name} was fitted. Restore that model."
                )
            vectors[is_filled] = found
        return vectors[index]


def _embed(model: str, texts: list[str]) -> Float[Array, "texts width"]:
    encoder, known = _loaded(model)
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    if new := [text for text in texts if text not in known]:
        options = {"normalize_embeddings": True, "show_progress_bar": len(new) > _WORTH_A_BAR}
        known.update(zip(new, encoder.encode(new, **options), strict=True))
    return np.array([known[text] for text in texts])


@functools.lru_cache(maxsize=2)
def _loaded(model: str) -> tuple[Any, dict[str, np.ndarray]]:
    """The encoder, and the vectors that it has given."""
    try:
        import sentence_transformers
    except ImportError as error:
        raise ImportError(f"Embedding text needs: {_INSTALL}") from error
    version = sentence_transformers.__version__
    if int(version.split(".")[0]) < _FIRST_SAFE_VERSION:
        raise ImportError(
            f"sentence-transformers {version} runs any code in a model's folder, which a saved "
            f"file can name. Upgrade it: {_INSTALL}"
        )
    # Safetensors hold no code, where a pickle of weights could.
    encoder = sentence_transformers.SentenceTransformer(
        model, trust_remote_code=False, model_kwargs={"use_safetensors": True}
    )
    return encoder, {}
