"""A term is a kernel, what it sees, and how tasks share it. The model is a list of them."""

from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.arrays import static
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inputs import COLUMNS, Rows
from ssmtl_jax.adaptive.additive.learnable import Learnable
from ssmtl_jax.adaptive.additive.prior import kernels, temporal
from ssmtl_jax.adaptive.additive.prior.kernels import Gram, Kernel

_DEFAULT = Config()


class Term(Learnable):
    """Adds k(x, x') · (shared² + own² [t = t'] + alike² λ_t·λ_t') to the covariance.

    Attributes:
        columns: Those that the kernel sees, in their own units. A row with a blank among them gets
            nothing from this term.
        features: In place of `columns`, a block of features, whose weights are learnt. With
            neither, it is "scores": all columns, standardized.
        shared: The typical scale of the rule that all tasks share,
        own: of what each task adds to it, as does each level of a further grouping, and
        alike: of what tasks share in so far as they are alike. All three are learnt, unless zero.
        name: Shown in `candidates_`. By default it is that of the kernel's class.
    """

    kernel: Kernel
    columns: Sequence[Any] | None = static(default=None)
    features: str | None = static(default=None)
    shared: float = static(default=0.55)
    own: float = static(default=0.15)
    alike: float = static(default=0.35)
    name: str | None = static(default=None)

    def __post_init__(self) -> None:
        # What is static must be hashable.
        if self.columns is not None and type(self.columns) is not tuple:
            columns = [self.columns] if np.isscalar(self.columns) else self.columns
            object.__setattr__(self, "columns", tuple(columns))

    @property
    def title(self) -> str:
        return self.name or type(self.kernel).__name__

    @property
    def scales(self) -> tuple[float, float, float]:
        return self.shared, self.own, self.alike

    @property
    def block(self) -> str | None:
        """The key in `Rows.features` of what it sees. A level, which sees no column, has none."""
        if self.columns is None:
            return self.features or "scores"
        return COLUMNS if self.columns else None

    def on_columns(self, a: Rows, b: Rows) -> Gram:
        if not self.columns:
            return self.kernel(a.loadings[:, :0], b.loadings[:, :0])
        left, right = (rows.features[COLUMNS][:, np.array(self.columns)] for rows in (a, b))
        gram = self.kernel(jnp.nan_to_num(left), jnp.nan_to_num(right))
        if jnp.shape(gram) not in ((left.shape[0], right.shape[0]), (1, 1)):
            raise ValueError(
                f"{self.title} was given rows of the shapes {left.shape} and {right.shape}, and "
                f"gave {jnp.shape(gram)}. A kernel takes (n, d) and (m, d), and gives (n, m)."
            )
        is_blank = jnp.isnan(left).any(axis=1)[:, None] | jnp.isnan(right).any(axis=1)
        return jnp.where(is_blank, 0, gram).astype(left.dtype)

    def check(self, blocks: Collection[str], num_columns: int) -> None:
        """Raise unless it is well formed, and its input is among these."""
        if not isinstance(self.kernel, Kernel):
            raise ValueError(f"A Term takes an instance of a Kernel, not {self.kernel!r}.")
        if self.columns is not None and self.features is not None:
            raise ValueError(f"The term {self.title!r} has both columns and features. Give one.")
        if min(self.scales) < 0 or not any(self.scales):
            raise ValueError(f"The term {self.title!r} needs a scale above zero, and none below.")
        for column in self.columns or ():
            if not isinstance(column, int | np.integer) or not -num_columns <= column < num_columns:
                raise ValueError(
                    f"The term {self.title!r} needs the column {column!r}, but these rows have "
                    f"{num_columns} columns, which go by their positions."
                )
        if self.columns is None and self.block not in blocks:
            raise ValueError(
                f"The term {self.title!r} needs the features {self.block!r}, but these rows have "
                f"only {sorted(set(blocks) - {COLUMNS})}. Leave the term out, or give it one of "
                "those."
            )


def check_terms(terms: Sequence[Term], rows: Rows) -> None:
    if not terms:
        raise ValueError("The model has no terms. Give at least one.")
    for term in terms:
        term.check(
            rows.features, rows.features[COLUMNS].shape[1] if COLUMNS in rows.features else 0
        )


_DEFAULT_KERNELS: dict[str, tuple[type[kernels.InnerProductKernel], str]] = {
    "linear": (kernels.Linear, "scores"),
    "smooth": (kernels.Matern, "scores"),
    "steps": (kernels.Linear, "steps"),
    "pairs": (kernels.Pairs, "steps"),
    "triples": (kernels.Triples, "steps"),
    "principal": (kernels.Linear, "principal"),
    "manifold": (kernels.PartlyLocal, "manifold"),
    "minmax": (kernels.MinMax, "counts"),
    "line": (kernels.Linear, "values"),
    "task columns": (kernels.Linear, "task scores"),
}


def default_terms(
    blocks: Collection[str] = ("scores", "steps"), config: Config = _DEFAULT
) -> list[Term]:
    """The default model for rows that have these `blocks` of features. Traceable.

    It has the terms that `config.terms` names. While that names all the usual ones, those among
    them whose block is absent are left out. Others join them where they have input.

    Example:
        >>> [term.name for term in default_terms()]
        ['constant', 'linear', 'smooth', 'steps', 'pairs', 'triples']
    """
    named, usual = dict(config.terms), dict(_DEFAULT.terms)
    optional = usual if usual.keys() <= named.keys() else {}
    if "counts" in blocks and optional:
        named.setdefault("minmax", config.minmax_scales)
    if "values" in blocks and optional:
        named.setdefault("line", config.line_scales)
    if "task scores" in blocks and optional:
        named.setdefault("task columns", config.task_column_scales)
    terms = [named_term(name, scales, config) for name, scales in named.items()]
    terms = [term for term in terms if term.block in (None, *blocks) or term.name not in optional]
    return terms + [
        term for block in sorted(blocks) if optional for term in _time_terms(block, config)
    ]


def _time_terms(block: str, config: Config) -> list[Term]:
    """Those that see this block, if it is one of a clock's."""
    if not block.startswith("time "):
        return []
    scales, season = dict(config.time_terms), block.partition(": ")[2]
    if season:
        return [Term(temporal.Season(), None, block, *scales["season"], name=season)]
    named = temporal.TREND_KERNELS.items()
    return [
        Term(kernel(), None, block, *scales[name], name=name)
        for name, kernel in named
        if name in scales
    ]


def named_term(name: str, scales: Sequence[float], config: Config) -> Term:
    shared, own, alike = map(float, scales)
    if name == "constant":
        return Term(kernels.Constant(), (), None, shared, own, alike, name)
    if name not in _DEFAULT_KERNELS:
        raise ValueError(
            f"Config.terms scales the default terms, {['constant', *_DEFAULT_KERNELS]}, and "
            f"{name!r} is none of them. Pass a kernel of your own in terms=[Term(...)]."
        )
    kernel, block = _DEFAULT_KERNELS[name]
    return Term(kernel(spread=config.width_spread), None, block, shared, own, alike, name)
