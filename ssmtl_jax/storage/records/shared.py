"""The records of tables and feature maps."""

from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.basis import GramBasis, RBFBasis
from ssmtl_jax.features.manifold import ManifoldBasis
from ssmtl_jax.features.scaling import Scaler
from ssmtl_jax.storage.records import by_attributes

SCHEMAS = (
    by_attributes(
        "tasks",
        Tasks,
        "features index ids labels classes feature_names row_ids weights exposure outputs "
        "further_parts",
    ),
    by_attributes("scaler", Scaler, "mean scale varies"),
    by_attributes("rbf_basis", RBFBasis, "centres width"),
    by_attributes("gram_basis", GramBasis, "rows offset factor"),
    by_attributes("manifold_basis", ManifoldBasis, "nodes values eigenvalues neighbours"),
)
