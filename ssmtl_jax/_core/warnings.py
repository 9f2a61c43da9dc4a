"""Warnings that name the user's line, however deep in the library they arise."""

import inspect
import traceback
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Python shows a warning once for each line, so naming ours would hide a second fit's."""
    stack = traceback.walk_stack(inspect.currentframe())
    packages = [frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in stack]
    ours = [depth for depth, package in enumerate(packages, 1) if package == "ssmtl_jax"]
    warnings.warn(message, category, stacklevel=ours[-1] + 1)
