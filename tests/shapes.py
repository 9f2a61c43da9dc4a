"""A type checker for jaxtyping's import hook, which `make test-shapes` installs.

It checks the arrays that cross each function's signature, and leaves all other types to mypy.
"""

import functools
import inspect
import typing

import jaxtyping


def fits(value, annotation):
    options = typing.get_args(annotation)
    if typing.get_origin(annotation) is tuple and isinstance(value, tuple):
        options = options[:1] * len(value) if options[-1] is ... else options
        return all(map(fits, value, options))
    arrays = [
        option
        for option in (annotation, *options)
        if inspect.isclass(option) and issubclass(option, jaxtyping.AbstractArray)
    ]
    return not (arrays and hasattr(value, "shape")) or isinstance(value, tuple(arrays))


def check(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*arguments, **options):
        given = signature.bind(*arguments, **options).arguments
        # JAX builds pytrees with extra leading axes, so their constructors are left out.
        is_pytree = function.__name__ == "__init__" and is_node(arguments[0])
        for name, value in () if is_pytree else given.items():
            if not fits(value, signature.parameters[name].annotation):
                raise TypeError(name)
        result = function(*arguments, **options)
        if not fits(result, signature.return_annotation):
            raise TypeError("return")
        return result

    return checked


def is_node(value):
    import jax

    return jax.tree_util.is_tree_node(type(value))
