import jax
import numpy as np

from ssmtl_jax._core import arrays, devices


def test_a_threaded_job_may_start_more_than_there_are_threads(host):
    count = devices.NUM_THREADS + 1
    found = devices.in_threads(lambda a: devices.in_threads(lambda b: a * b, [1, 2]), range(count))
    assert found == [[a, 2 * a] for a in range(count)]


def test_only_jit_stages_work_on_concrete_arrays():
    found = []

    def look(x):
        found.append((arrays.is_traced(x), arrays.is_staged(x), arrays.is_staged(np.ones(1))))
        with jax.core.eval_context():
            assert not arrays.is_staged(np.ones(1))
        return x

    for transformed in (look, jax.grad(look), jax.jit(look)):
        transformed(1.0)
    assert found == [(False, False, False), (True, True, False), (True, True, True)]
