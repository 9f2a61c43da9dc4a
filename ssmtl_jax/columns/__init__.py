"""The kinds of column. Each recognizes a column, reads its cells, and turns them into features."""

from ssmtl_jax.columns.base import Cells, ColumnKind, Encoder
from ssmtl_jax.columns.category import Category
from ssmtl_jax.columns.number import Number
from ssmtl_jax.columns.text import Text
from ssmtl_jax.columns.unused import Ignored, TermsOnly

__all__ = ["Category", "Cells", "ColumnKind", "Encoder", "Ignored", "Number", "TermsOnly", "Text"]
