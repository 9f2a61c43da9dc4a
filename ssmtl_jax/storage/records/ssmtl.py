"""The records of the first paper's model."""

from typing import Any

from ssmtl_jax._core.shapes import Array, PyTree
from ssmtl_jax.ssmtl import priors
from ssmtl_jax.ssmtl.em import EMState, FitResult
from ssmtl_jax.ssmtl.evidence import Laplace
from ssmtl_jax.ssmtl.graph import DenseWalks, Walk
from ssmtl_jax.ssmtl.likelihood import Blocks, Likelihood, linear_logits
from ssmtl_jax.ssmtl.posterior import Bound
from ssmtl_jax.ssmtl.secants import Secants
from ssmtl_jax.ssmtl.sparse_graph import SparseWalk
from ssmtl_jax.ssmtl.updates import Hessians, NewtonState
from ssmtl_jax.storage.records import Schema, by_attributes, pick


def _write_walk(walk: Walk) -> dict[str, Any]:
    return {
        "num_rows": walk.num_rows,
        "dense": [(group.task, group.rows, group.matrix) for group in walk.dense],
        "sparse": [(w.task, w.rows, w.node, w.moves, w.move_counts) for w in walk.sparse],
    }


def _read_walk(num_rows: int, dense: list[tuple], sparse: list[tuple]) -> Walk:
    groups = tuple(DenseWalks(*group) for group in dense)
    return Walk(groups, tuple(SparseWalk(*walk) for walk in sparse), num_rows)


def _write_likelihood(likelihood: Likelihood) -> dict[str, Any]:
    if likelihood.logit_fn is not linear_logits:
        raise TypeError("Cannot save a function such as logit_fn, as loading it would run code.")
    blocks = [(b.task, b.features, b.labels, b.walk) for b in likelihood.groups]
    return {"num_tasks": likelihood.num_tasks, "blocks": blocks}


def _read_likelihood(num_tasks: int, blocks: list[tuple]) -> Likelihood:
    return Likelihood(tuple(Blocks(*group) for group in blocks), num_tasks)


def _write_state(state: EMState) -> dict[str, Any]:
    coupling, own = state.bound.coupling, state.update_state
    if isinstance(coupling, priors.LowRankCoupling):
        coupling = coupling.own, coupling.left, coupling.right
    is_newton = isinstance(own, NewtonState)
    return pick(state, "params objective change") | {
        "bound": (state.bound.anchor, state.bound.counts, state.bound.slope, coupling),
        "hessians": tuple(own.hessians) if is_newton and own.hessians else None,
        "secants": tuple(own.history) if is_newton else None,
        "update_state": None if is_newton else own,
    }


def _read_state(
    params: PyTree,
    objective: Array,
    change: Array,
    bound: tuple,
    hessians: tuple | None,
    update_state: PyTree,
    secants: tuple | None = None,
) -> EMState:
    anchor, counts, slope, coupling = bound
    if isinstance(coupling, tuple):
        coupling = priors.LowRankCoupling(*coupling)
    if secants:
        update_state = NewtonState(Hessians(*hessians) if hessians else None, Secants(*secants))
    return EMState(params, objective, change, Bound(anchor, counts, slope, coupling), update_state)


SCHEMAS = (
    by_attributes("independent", priors.Independent, "v"),
    by_attributes("pooled", priors.Pooled, "v"),
    by_attributes("soft_dp", priors.SoftDP, "alpha v eta hidden_weights turns", version=2),
    by_attributes("task_covariance", priors.TaskCovariance, "covariance"),
    by_attributes("task_factors", priors.TaskFactors, "loadings own_variance"),
    by_attributes("fit_result", FitResult, "params objective history num_steps status"),
    by_attributes("laplace", Laplace, "mean covariance log_evidence"),
    Schema("walk", Walk, _write_walk, _read_walk),
    Schema("likelihood", Likelihood, _write_likelihood, _read_likelihood),
    Schema("em_state", EMState, _write_state, _read_state, version=2),
)
