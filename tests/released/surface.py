"""Lists the public surface as lines of text, so that a release's must be a subset of today's."""

import dataclasses
import enum
import importlib
import inspect
import re
import tomllib

# The documented names of the modules that have no `__all__`.
LISTED = {
    "model_selection": "TaskKFold TaskScorer task_scorer",
    "plots": "plot_hinton plot_learning_curves plot_sharing plot_task plot_view_inclusion "
    "plot_view_links",
    "limits": "MAX_ROWS MAX_TASKS MAX_CLASSES MAX_VIEWS MAX_FEATURES MAX_DENSE_ENTRIES MAX_BYTES "
    "MAX_GRADIENT_OPERATIONS ProblemTooLargeError",
    "graph": "affinities transition_matrix matrix_power",
    "posterior": "Posterior",
}
# Classes whose docstrings keep their other members, and so their constructors, private.
PARTLY_PUBLIC = {
    "AdaptiveModel": "labeled candidates sharpness problems offsets task_correlations",
    "Design": "num_tasks form operations",
    "EMState": "params objective change",
    "Likelihood": "log_likelihood e_step pooled",
    "Posterior": "q",
    "Walk": "average",
}


def describe_function(name, function):
    """Each argument's name, default and, if it can be given by position, that position."""
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name}({argument.name})"
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"{name}({argument.name} at {position})"
        if argument.default is argument.empty:
            yield f"{name}({argument.name} required)"
            continue
        yield f"{name}({argument.name} optional)"
        if isinstance(argument.default, int | float | str | tuple | None):
            yield f"{name}({argument.name}={argument.default!r})"


def describe_class(name, cls):
    members = (
        {field.name for field in dataclasses.fields(cls)}
        if hasattr(cls, "__dataclass_fields__")
        else set()
    )
    for base in cls.__mro__:
        if base.__module__.startswith("ssmtl_jax"):
            members |= {m for m in vars(base) if m[0] != "_" or m == "__call__"}
    if cls.__name__ in PARTLY_PUBLIC:
        members &= set(PARTLY_PUBLIC[cls.__name__].split())
    elif not issubclass(cls, Exception | enum.Enum):
        yield from describe_function(name, cls)
    # scikit-learn writes the `set_fit_request` family, which differs between its versions.
    for member in members:
        yield f"{name}.{member}"
        if not member.endswith("_request") and inspect.isfunction(getattr(cls, member, None)):
            yield from describe_function(f"{name}.{member}", getattr(cls, member))


def describe_package():
    for path in ("", "estimators", "adaptive", "notam2", "datasets", *LISTED):
        module_name = f"ssmtl_jax.{path}".rstrip(".")
        module = importlib.import_module(module_name)
        names = {*getattr(module, "__all__", ()), *LISTED.get(path, "").split()}
        for short in filter(lambda short: hasattr(module, short), names):
            name, value = f"{module_name}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from describe_class(name, value)
            elif callable(value):
                yield from describe_function(name, value)


def describe_commands(root):
    """Make targets and variables, the experiments' flags, and the extras that pip takes."""
    makefile = (root / "Makefile").read_text(encoding="utf-8")
    yield from (f"make {target}" for target in re.findall(r"^([a-z][\w-]*):", makefile, re.M))
    yield from (f"make {name}=" for name in re.findall(r"[(,]([A-Z_]+)\)", makefile))
    for file in (root / "experiments").rglob("*.py"):
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        flags = re.findall(r'add_argument\(\s*"([\w-]+)"', file.read_text(encoding="utf-8"))
        yield from (f"python -m {module} {flag}" for flag in flags)
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield from (f"pip install .[{extra}]" for extra in project["optional-dependencies"])


def describe_fitted(model):
    names = (name for name in dir(model) if name.endswith("_") and name[0] != "_")
    return {f"{type(model).__name__}().{name}" for name in names if hasattr(model, name)}


def broken(released, today):
    """What a program written against `released` would miss, or would now have to pass."""
    known = {line.split("(")[0] for line in released}
    is_required = {line for line in released | today if line.endswith(" required)")}
    demanded = {line for line in is_required - released if line.split("(")[0] in known}
    return sorted(released - is_required - today | demanded)
