import warnings

import numpy as np
import pytest

from ssmtl_jax.data.ids import locate_ids

KNOWN = np.array(["Bergen", "site_a", "store 12"])


@pytest.mark.parametrize("typo", ["Bergn", "Berggen", "Bregen"])
def test_a_slip_in_a_task_id_is_pointed_out(typo):
    with pytest.warns(UserWarning, match=f"'{typo}'.*misspelling of 'Bergen'"):
        locate_ids(KNOWN, np.array([typo]))


def test_ids_from_one_series_are_new_tasks_without_a_warning():
    given = np.array(["site_b", "store 1", "Bergen", "store 21", "store 123"])
    with warnings.catch_warnings(action="error"):
        ids, index = locate_ids(KNOWN, given)
    assert ids[index].tolist() == given.tolist()
