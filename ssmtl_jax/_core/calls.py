"""What holds throughout one of a user's calls to the adaptive model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.progress import showing_progress

Function = TypeVar("Function", bound=Callable[..., Any])


@contextlib.contextmanager
def running(progress: bool) -> Iterator[None]:
    """The work goes back and forth between NumPy, SciPy and XLA, so BLAS's threads only slow it."""
    with showing_progress(progress), one_blas_thread():
        yield


def public_call(function: Function) -> Function:
    """For a method of an estimator, or a function of one as `model`: it follows its `progress`."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        estimator = arguments[0] if arguments else named.get("model")
        with running(getattr(estimator, "progress", False)):
            return function(*arguments, **named)

    return cast(Function, call)
