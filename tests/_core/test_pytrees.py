"""`jit` picks compiled code by comparing tree structures, so they must tell classes apart."""

import dataclasses
import itertools

import jax
import numpy as np

import ssmtl_jax as sj
from ssmtl_jax._core.arrays import pytree, static


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class UsersPrior:
    v: float


def test_priors_with_one_leaf_have_different_structures():
    priors = sj.Independent(), sj.Pooled(), sj.TaskCovariance(np.eye(2)), UsersPrior(1.0)
    for one, other in itertools.combinations(priors, 2):
        assert jax.tree.structure(one) != jax.tree.structure(other)


def test_jit_runs_the_code_of_the_class_it_is_given():
    # Equal structures are confused only if their hashes collide, which takes many classes.
    scaled = jax.jit(lambda node: node.v * node.factor)
    for factor in range(150):
        kind = pytree(type("Node", (), {"__annotations__": {"v": float}, "factor": factor}))
        assert scaled(kind(1.0)) == factor


def test_static_fields_are_kept_and_leaves_are_named():
    @pytree
    class Node:
        first: float
        size: int = static()
        last: float = 3.0

    assert jax.tree.map(lambda leaf: 2 * leaf, Node(1.0, 5)) == Node(2.0, 5, 6.0)
    assert jax.tree.structure(Node(1.0, 5)) != jax.tree.structure(Node(1.0, 6))
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(Node(1.0, 5))]
    assert paths == [".first", ".last"]
