import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from tests import oracle


@given(st.integers(0, 9999), st.integers(1, 30))
def test_task_auc_counts_pairs_with_ties_and_masks(seed, levels):
    rng = np.random.default_rng(seed)
    scores, task = rng.integers(levels, size=40).astype(float), rng.integers(4, size=40)
    labels, mask = rng.random(40) < 0.4, rng.random(40) < 0.7
    scores[~mask] = np.nan
    wanted = [oracle.auc(scores[own], labels[own]) for own in (task == np.c_[:4]) & mask]
    assert_allclose(sj.task_auc(scores, labels, task, 4, mask), wanted, atol=1e-6)


def test_auc_takes_signed_labels_and_reports_nan_scores():
    assert sj.auc(np.array([0.1, 0.5, 0.5, 0.9]), np.array([-1, -1, 1, 1])) == 0.875
    assert np.isnan(sj.auc(np.array([0.1, np.nan, 0.3]), np.array([0, 1, 1])))
