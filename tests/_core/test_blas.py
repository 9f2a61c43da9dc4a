import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.calls import public_call


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_calls_give_the_threads_back():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = threads()
        second.__exit__(None, None, None)
        assert (during, threads()) == ({1}, {2})


def test_a_public_call_that_fails_gives_them_back():
    @public_call
    def failing(model):
        raise ValueError(threads())

    with threadpool_limits(2, "blas"):
        with pytest.raises(ValueError, match=r"\{1\}"):
            failing(None)
        assert threads() == {2}
