import numpy as np
import pytest

from ssmtl_jax import datasets

SHAPES = {
    "landmine": (19, 9674, 9),
    "spam": (15, 6000, None),
    "survey": (190, 3800, 13),
    "mhc": (18, None, 180),
    "school": (139, 15362, 27),
    "webkb": (4, 877, None),
    "mfeat": (5, 2000, 649),
    "banking": (1, 10003, 1),
    "tox21": (1, 7831, 2048),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.data(n)) for n in SHAPES])
def test_published_sizes(name):
    data = getattr(datasets, f"load_{name}")()
    found = (len(np.unique(data.task)), *data.X.shape)
    assert found == tuple(want or have for want, have in zip(SHAPES[name], found, strict=True))
    assert len(data.y) == len(data.task) == data.X.shape[0]
    if data.outputs:
        assert (len(data.outputs), round(np.isnan(data.y).mean(), 2)) == (data.y.shape[1], 0.17)
    if data.views:
        assert sum(data.views.values(), []) == list(range(data.X.shape[1]))


def test_draws_are_seeded_and_hold_both_classes():
    data = datasets.make_six_tasks()
    for seed in range(20):
        mask = data.draw_labeled(2, seed)
        assert np.bincount(data.task[mask], data.y[mask])[1:].tolist() == [1] * 6
        assert (mask == data.draw_labeled(2, seed)).all()
    assert (data.draw_labeled(2, 0) != data.draw_labeled(2, 1)).any()
