"""Sizes past which a problem is refused before anything large is allocated."""

MAX_ROWS = 20_000_000
MAX_TASKS = 10_000
MAX_CLASSES = 1000
MAX_VIEWS = 100
MAX_OUTPUTS = 1000
MAX_GROUPINGS = 8
MAX_FEATURES = 10_000_000
MAX_DENSE_ENTRIES = 2**30
"""Rows times columns of a dense table."""

MAX_BYTES = 8 * 2**30
"""The most that one step may plan to allocate. Raise it on a machine that has more."""

MAX_GRADIENT_OPERATIONS = 2e10
"""The most arithmetic in one of NOTAM²'s gradients. A default fit takes about 200,000."""


class ProblemTooLargeError(ValueError):
    """The problem is past a limit. The message gives the cost and a way around it."""


def check_count(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise ProblemTooLargeError(f"{count:,} {what} are past the limit of {limit:,}. {remedy}")


def check_memory(num_bytes: float, what: str, remedy: str) -> None:
    if num_bytes > MAX_BYTES:
        raise ProblemTooLargeError(
            f"{what} needs about {num_bytes / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_BYTES / 2**30:,.1f} GiB (ssmtl_jax.limits.MAX_BYTES). {remedy}"
        )
