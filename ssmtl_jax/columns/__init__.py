"""The kinds of column. Each recognizes a column, reads its cells, and turns them into features."""

from ssmtl_jax.columns.base import Cells, ColumnKind, Encoder
from ssmtl_jax.columns.category import Category
from ssmtl_jax.columns.duration import Duration
from ssmtl_jax.columns.index import Index
from ssmtl_jax.columns.meaning import Embedded
from ssmtl_jax.columns.number import Number
from ssmtl_jax.columns.ordered import Ordered
from ssmtl_jax.columns.quantity import Quantity
from ssmtl_jax.columns.text import Text
from ssmtl_jax.columns.time import Time
from ssmtl_jax.columns.unused import Ignored, TermsOnly
from ssmtl_jax.columns.vector import Vector

__all__ = [
    "Category",
    "Cells",
    "ColumnKind",
    "Duration",
    "Embedded",
    "Encoder",
    "Ignored",
    "Index",
    "Number",
    "Ordered",
    "Quantity",
    "TermsOnly",
    "Text",
    "Time",
    "Vector",
]
