"""The records of the adaptive model."""

from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import AdaptiveModel, Candidate, Prediction
from ssmtl_jax.adaptive.features import FeatureMaps
from ssmtl_jax.adaptive.normalizing import TableNormalizer, TextNormalizer
from ssmtl_jax.adaptive.sharing import LabelRelatedness, Sharing
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.kernel import KernelFeatures
from ssmtl_jax.relations.rows import RowRelatedness, TaskMeans
from ssmtl_jax.storage.records import Schema, by_attributes, pick


def _write_model(model: AdaptiveModel) -> dict[str, Any]:
    maps, scaling, kernel = model.maps, model.maps.normalize, model.maps.kernel
    means, rows, labels = model.sharing.means, model.sharing.rows, model.sharing.labels
    fields = pick(model, "labeled candidates sharpness occurrences saw_equal_rows")
    if isinstance(scaling, TextNormalizer):
        fields["words"] = scaling.columns, scaling.units, scaling.rarity
    else:
        fields["ranges"] = scaling.to_range, scaling.length
    if labels is not None:
        fields["like_labels"] = labels.loadings, labels.typical, labels.log_cost
    return fields | {
        "components": (maps.centre, maps.axes, maps.variances),
        "kernel": (kernel.landmarks, kernel.width, kernel.mean, kernel.projection),
        "kernel_variances": maps.kernel_variances,
        "manifold": (maps.manifold, maps.manifold_log_odds),
        "task_means": (means.means, means.counts, means.scatter),
        "task_axes": (rows.centre, rows.directions, rows.noise_ratio),
        "like_rows": (rows.width, rows.landmarks, rows.projection),
    }


def _read_model(
    labeled: Tasks,
    candidates: tuple[Candidate, ...],
    sharpness: float,
    components: tuple[Array, Array, Array],
    kernel: tuple,
    kernel_variances: Array,
    manifold: tuple,
    task_means: tuple,
    task_axes: tuple,
    like_rows: tuple,
    like_labels: tuple | None = None,
    ranges: tuple = (),
    words: tuple = (),
    occurrences: Array | None = None,
    saw_equal_rows: bool = False,
) -> AdaptiveModel:
    scaling = TextNormalizer(*words) if words else TableNormalizer(*ranges)
    maps = FeatureMaps(scaling, *components, KernelFeatures(*kernel), kernel_variances, *manifold)
    labels = None if like_labels is None else LabelRelatedness(*like_labels)
    sharing = Sharing(TaskMeans(*task_means), RowRelatedness(*task_axes, *like_rows), labels)
    return AdaptiveModel(labeled, maps, sharing, candidates, sharpness, occurrences, saw_equal_rows)


SCHEMAS = (
    Schema("adaptive_model", AdaptiveModel, _write_model, _read_model),
    by_attributes("prediction", Prediction, "probabilities logit_mean logit_deviation"),
    by_attributes(
        "candidate",
        Candidate,
        "features sharing strength scale in_label_space log_evidence loo_log_likelihood weight "
        "converged logits loo_log_odds",
    ),
)
