"""Makes up rows that take some of their columns from other rows."""

import numpy as np
from jaxtyping import Bool, Int

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import Array, Table


def mixed(
    base: Table, donor: Table, takes: Bool[Array, "rows parts"], part: Int[Array, " features"]
) -> Table:
    """Rows of `base` with the `donor`'s values in some parts. `part` is each column's."""
    if not is_sparse(base):
        return np.where(takes[:, part], to_dense(donor), base)
    from scipy import sparse

    kept = []
    for table, is_donor in ((base, False), (donor, True)):
        entries = sparse.coo_array(table)
        entries.data = np.where(takes[entries.row, part[entries.col]] == is_donor, entries.data, 0)
        kept.append(entries.tocsr())
    return kept[0] + kept[1]
