from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

from ssmtl_jax import plots


@pytest.fixture
def ax():
    yield plt.subplots(layout="constrained")[1]
    plt.close("all")


def test_hinton_areas_are_the_entries(ax):
    matrix = np.array([[1, -0.25], [0.5, 0]])
    assert plots.plot_hinton(matrix, ax=ax) is ax
    areas = [np.ptp(path.vertices, axis=0).prod() for path in ax.collections[0].get_paths()]
    assert_allclose(np.divide(areas, areas[0]), np.abs(matrix).ravel())


@pytest.mark.parametrize("count", [3, 200])
def test_task_names_stay_text_and_do_not_overlap(ax, count):
    names = np.array([rf"$\broken{{{n}$ " + "long " * 9 for n in range(count)])
    plots.plot_sharing(SimpleNamespace(sharing_=np.eye(count), tasks_=names), ax=ax)
    ax.figure.set_size_inches(7, 7)
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert "broken" in ax.get_yticklabels()[0].get_text()
    assert not any(a.overlaps(b) for a, b in zip(boxes, boxes[1:], strict=False))


def test_curves_show_means_and_skip_gaps(ax):
    plots.plot_learning_curves([1, 2, 3], {"_a": np.array([[1, 3], [np.nan] * 2, [4, 6]])}, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 2], [3, 5]]
    assert ax.get_legend().get_texts()[0].get_text() == "_a"


def test_the_boundary_is_where_the_probability_is_one_half(ax):
    plots.plot_task([[0, 0], [1, 1], [0, 1]], [0, 1, None], lambda p: p[:, 0] + 0.2, ax=ax)
    assert_allclose(ax.collections[1].get_paths()[0].vertices[:, 0], 0.3)


@pytest.mark.parametrize("sign", [1, -1])
def test_opposed_views_are_red_and_the_plot_says_so(ax, sign):
    model = SimpleNamespace(
        views_=["a", "b"],
        view_links_=0.9 * (1 - np.eye(2)),
        view_correlations_=np.array([[1, sign / 2], [sign / 2, 1]]),
    )
    image = plots.plot_view_links(model, ax=ax).images[0]
    red, _, blue, _ = image.to_rgba(image.get_array())[0, 1]
    assert (red > blue) == (sign < 0)
    assert "Blue: alike. Red: opposed" in ax.get_xlabel()
