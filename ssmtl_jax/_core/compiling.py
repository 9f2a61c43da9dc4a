"""Shorter compilations on a CPU, by options of single programs and never of the process.

Our programs are hundreds of small kernels around library calls, and a first fit is mostly their
compilation. At LLVM's level 1 they compile in half the time, and run as fast.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ssmtl_jax._core import devices
from ssmtl_jax._core.arrays import is_staged

Options = tuple[tuple[str, Any], ...]

# jaxlib 0.10.2 can silently get a product wrong that it has fused with the sum after it.
_UNFUSED: Options = (
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
)

BUSY: Options = (("xla_backend_optimization_level", 1),)
"""For a small program that is run very often."""

LEAN: Options = (*BUSY, ("xla_cpu_use_fusion_emitters", False))
"""Compiles faster again where XLA still has its older code generator."""

BRIEF: Options = (("xla_backend_optimization_level", 0), ("xla_cpu_use_fusion_emitters", False))
"""Compiles several times faster again, but its loops are slow. For little work."""

ONE_THREAD: Options = (
    ("xla_cpu_multi_thread_eigen", False),
    ("xla_cpu_experimental_ynn_fusion_type", ""),
)
"""For programs that run side by side, where handing small products to other threads only costs."""


def cpu_options(options: Options) -> dict[str, Any] | None:
    """As `jax.jit`'s `compiler_options`. None on an accelerator."""
    if devices.on_accelerator():
        return None
    return {name: value for name, value in (*_UNFUSED, *options) if _is_known(name, value)}


def lean_jit(
    function: Callable[..., Any], options: Options = LEAN, **static: Any
) -> Callable[..., Any]:
    """`jax.jit` with `cpu_options`. Within another trace, where JAX allows none, it is plain."""
    plain = jax.jit(function, **static)
    lean = functools.cache(lambda known: jax.jit(function, compiler_options=dict(known), **static))

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        chosen = () if jax.config.read("jax_disable_most_optimizations") else options
        known = None if is_staged(arguments, named) else cpu_options(chosen)
        return (lean(tuple(known.items())) if known else plain)(*arguments, **named)

    return call


def safe_jit(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    """`jax.jit`, fully optimized but for the fusions that a CPU can get wrong."""
    return lean_jit(function, (), **static)


def make_room() -> None:
    """Forget all compiled programs if they have taken up half of Linux's memory mappings.

    Each maps some, and a process is ended at the limit. Those still in use compile again.
    """
    limit, mappings = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
    if limit.exists() and 2 * mappings.read_bytes().count(b"\n") > int(limit.read_text()):
        jax.clear_caches()


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go between versions, and it refuses one that it does not know."""
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
