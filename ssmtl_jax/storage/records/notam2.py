"""The records of NOTAM²."""

from typing import Any

from ssmtl_jax import notam2
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.columns.category import OneHot
from ssmtl_jax.notam2.inputs.categories import Categories
from ssmtl_jax.notam2.inputs.imputation import Imputer
from ssmtl_jax.notam2.modelling.parameters import TaskGraph
from ssmtl_jax.notam2.modelling.rows import DenseRows, SparseRows
from ssmtl_jax.notam2.posterior.label_space import LabelSpaceDraws
from ssmtl_jax.storage.records import Schema, by_attributes, parts, pick

_SCALER = "names columns is_text means scales measurements"
_DRAWS = (
    "noise_scale fitted task_loadings view_on view_links view_correlations last_atom_share "
    "divergences is_binary parameters label_units hyperparameters atom_choices log_likelihood "
    "settings"
)


def _write_design(design: notam2.Design) -> dict[str, Any]:
    rows, graph = design.rows, design.graph
    return pick(design, "widths is_binary settings") | {
        "rows": (rows.task, rows.values),
        "sparse": (rows.columns, rows.present, rows.offsets)
        if isinstance(rows, SparseRows)
        else (),
        "labels": (design.labels, design.label_mean, design.label_scale),
        "graph": (graph.modes, graph.eigenvalues, graph.rest),
        "grams": (design.task_grams, design.view_grams),
        "gaps": (design.unknown, design.gram_rows),
    }


def _read_design(
    widths: tuple[int, ...],
    is_binary: bool,
    settings: notam2.Settings,
    rows: tuple,
    sparse: tuple,
    labels: tuple[Array, Array, Array],
    graph: tuple,
    grams: tuple[Array, Array],
    gaps: tuple[Array, Array] = (None, None),
) -> notam2.Design:
    table = SparseRows(*rows, *sparse) if sparse else DenseRows(*rows)
    rest: Any = *grams, widths, is_binary, settings, *gaps
    return notam2.Design(table, *labels, TaskGraph(*graph), *rest)


def _write_scaler(scaler: notam2.ViewScaler) -> dict[str, Any]:
    def plain(own: Categories) -> tuple:
        return own.codes, [parts(one, "column levels shares") for one in own.levels], own.words

    imputer = scaler.imputer
    return pick(scaler, _SCALER) | {
        "categories": [own and plain(own) for own in scaler.categories],
        "imputer": imputer and parts(imputer, "basis owners leftover mean precision overfit"),
    }


def _read_scaler(
    names: tuple,
    columns: tuple,
    is_text: tuple,
    means: tuple,
    scales: tuple,
    measurements: tuple = (),
    categories: Any = (),
    imputer: Any = None,
) -> notam2.ViewScaler:
    def built(codes: Array, levels: list[tuple], words: Array) -> Categories:
        return Categories(codes, tuple(OneHot(*one) for one in levels), words)

    encoding = tuple(own and built(*own) for own in categories), imputer and Imputer(*imputer)
    return notam2.ViewScaler(names, columns, is_text, means, scales, measurements, *encoding)


SCHEMAS = (
    Schema("design", notam2.Design, _write_design, _read_design),
    by_attributes(
        "settings",
        notam2.Settings,
        "mode atoms truncation rank links spike_probability alpha_prior sigma2_prior beta_prior",
        2,
    ),
    Schema("view_scaler", notam2.ViewScaler, _write_scaler, _read_scaler),
    by_attributes(
        "diagnostics", notam2.Diagnostics, "r_hat effective_size divergences last_atom_share"
    ),
    by_attributes(
        "parameters",
        notam2.Parameters,
        "loadings own_variance precision view_on view_links intercept_scale noise_scale "
        "shares_coefficients common_level noise_factors noise_spread has_common_rule",
        version=2,
    ),
    by_attributes("draws", notam2.Draws, f"weights {_DRAWS}", version=2),
    by_attributes("label_space_draws", LabelSpaceDraws, f"{_DRAWS} design values watched", 2),
)
