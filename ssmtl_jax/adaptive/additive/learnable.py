"""What kernels, families and covariances share: fields that a fit learns."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax

from ssmtl_jax._core.arrays import pytree, static
from ssmtl_jax._core.shapes import PyTree


def fixed(**options: Any) -> Any:
    """Declare a field that holds arrays which a fit leaves alone, such as a precomputed matrix.

    It is still a leaf, so can be traced. The arguments are those of `dataclasses.field`.
    """
    return dataclasses.field(metadata={"fixed": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, fixed))
class Learnable:
    """A subclass is a frozen dataclass and a pytree. Its fields are learnt, unless declared not."""

    def __init_subclass__(cls) -> None:
        pytree(cls)

    def learnt(self) -> dict[str, PyTree]:
        """The learnt fields by name, as nested dicts of arrays."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        names = [field.name for field in fields if not {"static", "fixed"} & {*field.metadata}]
        return jax.tree.map(
            lambda node: node.learnt() if _is_learnable(node) else node,
            {name: getattr(self, name) for name in names},
            is_leaf=_is_learnable,
        )

    def with_learnt(self, values: dict[str, PyTree]) -> Self:
        """A copy that has these `values`, laid out as `learnt` gives them."""
        fields = jax.tree.map(
            lambda node, new: node.with_learnt(new) if _is_learnable(node) else new,
            {name: getattr(self, name) for name in values},
            values,
            is_leaf=_is_learnable,
        )
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]


def _is_learnable(node: Any) -> bool:
    return isinstance(node, Learnable)
