import pytest


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def slow_among(cases, *costly):
    """All the cases, of which the costly ones wait for `make test-slow`."""
    assert set(costly) <= set(cases)
    return [*(case for case in cases if case not in costly), *slow(*costly)]
