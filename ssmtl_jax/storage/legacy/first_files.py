"""Turns the content of a version 1 file into the records of format 2, with no class of today's.

Version 1 stored each object as its class's name and fields, which `archive` reads as a `Record`.
"""

from typing import Any

from ssmtl_jax.storage.plain import Record, map_items

_SAME_FIELDS = {
    "Candidate": "candidate",
    "Diagnostics": "diagnostics",
    "Draws": "draws",
    "FitResult": "fit_result",
    "GramBasis": "gram_basis",
    "Independent": "independent",
    "Laplace": "laplace",
    "ManifoldBasis": "manifold_basis",
    "Parameters": "parameters",
    "Pooled": "pooled",
    "Prediction": "prediction",
    "RBFBasis": "rbf_basis",
    "Scaler": "scaler",
    "Settings": "settings",
    "SoftDP": "soft_dp",
    "TaskCovariance": "task_covariance",
    "TaskFactors": "task_factors",
    "Tasks": "tasks",
    "ViewScaler": "view_scaler",
}
_ESTIMATORS = {
    "AdaptiveMTLClassifier": "adaptive_classifier",
    "NOTAM2Classifier": "notam2_classifier",
    "NOTAM2Regressor": "notam2_regressor",
    "SSMTLClassifier": "ssmtl_classifier",
}
_PRIVATE = {
    "Blocks",
    "Bound",
    "DenseRows",
    "DenseWalks",
    "FeatureMaps",
    "Hessians",
    "KernelFeatures",
    "LabelRelatedness",
    "LowRankCoupling",
    "RowRelatedness",
    "Sharing",
    "SparseRows",
    "SparseWalk",
    "TableNormalizer",
    "TaskGraph",
    "TaskMeans",
    "TextNormalizer",
}

Fields = dict[str, Any]


def migrate(value: Any) -> Any:
    """A private object becomes a dict of its fields, which its owner's record then takes apart."""
    if not isinstance(value, Record):
        return map_items(migrate, value)
    name, fields = value.kind, migrate(value.fields)
    if name in _PRIVATE:
        return fields
    if name in _ESTIMATORS:
        fitted = {key: fields.pop(key) for key in list(fields) if key.endswith("_")}
        return Record(_ESTIMATORS[name], 1, {"settings": fields, "fitted": fitted})
    if name in _RESHAPED:
        kind, reshape = _RESHAPED[name]
        return Record(kind, 1, reshape(fields))
    return Record(_SAME_FIELDS[name], 1, fields)


def _take(fields: Fields, names: str) -> tuple:
    """Remove the named fields, and give their values."""
    return tuple(fields.pop(name) for name in names.split())


def _walk(fields: Fields) -> Fields:
    return fields | {
        "dense": [_take(group, "task rows matrix") for group in fields["dense"]],
        "sparse": [_take(walk, "task rows node moves move_counts") for walk in fields["sparse"]],
    }


def _likelihood(fields: Fields) -> Fields:
    blocks = [_take(group, "task features labels walk") for group in fields["groups"]]
    return {"num_tasks": fields["num_tasks"], "blocks": blocks}


def _em_state(fields: Fields) -> Fields:
    bound, own = fields["bound"], fields["update_state"]
    if isinstance(bound["coupling"], dict):
        bound["coupling"] = _take(bound["coupling"], "own left right")
    has_hessians = isinstance(own, dict) and "curvatures" in own
    return fields | {
        "bound": _take(bound, "anchor counts slope coupling"),
        "hessians": _take(own, "logits curvatures inverses") if has_hessians else None,
        "update_state": None if has_hessians else own,
    }


def _design(fields: Fields) -> Fields:
    rows = fields["rows"]
    grouped = {
        "rows": _take(rows, "task values"),
        "sparse": _take(rows, "columns present offsets") if "columns" in rows else (),
        "labels": _take(fields, "labels label_mean label_scale"),
        "graph": _take(fields["graph"], "modes eigenvalues rest"),
        "grams": _take(fields, "task_grams view_grams"),
    }
    return fields | grouped


def _adaptive_model(fields: Fields) -> Fields:
    maps, sharing = _take(fields, "maps sharing")
    features = {
        "components": _take(maps, "centre axes variances"),
        "kernel": _take(maps["kernel"], "landmarks width mean projection"),
        "kernel_variances": maps["kernel_variances"],
        "manifold": _take(maps, "manifold manifold_log_odds"),
    }
    if "rarity" in maps["normalize"]:
        features["words"] = _take(maps["normalize"], "columns units rarity")
    else:
        features["ranges"] = _take(maps["normalize"], "to_range length")
    like_rows = _take(sharing["rows"], "centre directions noise_ratio width landmarks projection")
    like_labels = sharing["labels"] and _take(sharing["labels"], "loadings typical log_cost")
    return fields | {
        "task_means": _take(sharing["means"], "means counts scatter"),
        "version1_features": features,
        "version1_sharing": (like_rows, like_labels),
    }


_RESHAPED = {
    "AdaptiveModel": ("adaptive_model", _adaptive_model),
    "Design": ("design", _design),
    "EMState": ("em_state", _em_state),
    "Likelihood": ("likelihood", _likelihood),
    "Walk": ("walk", _walk),
}
