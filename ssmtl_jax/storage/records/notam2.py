"""The records of NOTAM²."""

from typing import Any

from ssmtl_jax import notam2
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.notam2.design import DenseRows, SparseRows
from ssmtl_jax.notam2.parameters import TaskGraph
from ssmtl_jax.storage.records import Schema, by_attributes, pick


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
) -> notam2.Design:
    table = SparseRows(*rows, *sparse) if sparse else DenseRows(*rows)
    return notam2.Design(table, *labels, TaskGraph(*graph), *grams, widths, is_binary, settings)


SCHEMAS = (
    Schema("design", notam2.Design, _write_design, _read_design),
    by_attributes("settings", notam2.Settings, "mode atoms truncation rank"),
    by_attributes(
        "view_scaler", notam2.ViewScaler, "names columns is_text means scales measurements"
    ),
    by_attributes(
        "diagnostics", notam2.Diagnostics, "r_hat effective_size divergences last_atom_share"
    ),
    by_attributes(
        "parameters",
        notam2.Parameters,
        "loadings own_variance precision view_on view_links intercept_scale noise_scale "
        "shares_coefficients",
    ),
    by_attributes(
        "draws",
        notam2.Draws,
        "weights noise_scale fitted task_loadings view_on view_links view_correlations "
        "last_atom_share divergences is_binary",
    ),
)
