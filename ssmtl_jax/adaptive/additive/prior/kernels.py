"""Covariances of two sets of rows. All traceable."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, static
from ssmtl_jax._core.shapes import Array, PyTree, Scalar
from ssmtl_jax.adaptive.additive.learnable import Learnable

Left = Float[Array, "n d"]
Right = Float[Array, "m d"]
Gram = Float[Array, "#n #m"]

# A field's step is such that a whole one would change the kernel's matrix by about this share.
_CHANGE_IN_A_STEP = 0.5


class WeightedFeatures(NamedTuple):
    """Two sets of rows in one block of features, and each feature's learnt weight.

    Attributes:
        hidden: What large categories and missing views, which have no features, add to the rows'
            inner products and to each side's squared norms.
    """

    a: Left
    b: Right
    weights: Float[Array, " d"]
    hidden: tuple[Gram | Scalar, Gram | Scalar, Gram | Scalar] = (0.0, 0.0, 0.0)

    def products(self) -> tuple[Gram, Gram, Gram]:
        a, b, weights = self.a, self.b, self.weights
        # Weighing the side with fewer rows is cheaper. A symbolic number of rows counts as many.
        if isinstance(a.shape[0], int) and not (isinstance(b.shape[0], int) and len(a) > len(b)):
            product = matmul(a * weights, b.T)
        else:
            product = matmul(a, (b * weights).T)
        left, right = matmul(a**2, weights)[:, None], matmul(b**2, weights)[None]
        return product + self.hidden[0], left + self.hidden[1], right + self.hidden[2]


class Kernel(Learnable):
    """Subclass it with a `__call__`. Annotated attributes become its fields, and are learnt.

    A fit may move a field to any real value, so hold a positive one as its logarithm. Declare a
    field that is not to be learnt with `fixed()`, or with `static()` if it sets a shape.

    Example:
        >>> class Exponential(Kernel):
        ...     log_length: float = 0.0
        ...
        ...     def __call__(self, a, b):
        ...         return jnp.exp(-jnp.abs(a - b.T) / jnp.exp(self.log_length))
        >>> Exponential()(jnp.zeros((2, 1)), jnp.zeros((3, 1))).shape
        (2, 3)
    """

    interacts = False
    """Whether it finds interactions. Those involve few columns, so it may weigh them freely."""

    def __call__(self, a: Left, b: Right) -> Gram:
        raise NotImplementedError(f"{type(self).__name__} needs a __call__(self, a, b).")

    def log_prior(self) -> Scalar:
        """Of the fields, up to a constant. By default it is flat."""
        return 0.0

    def on_features(self, features: WeightedFeatures) -> Gram:
        roots = jnp.sqrt(features.weights + 1e-12)
        return self(features.a * roots, features.b * roots)

    def step_sizes(self, gram: Callable[[Self], Gram]) -> dict[str, PyTree]:
        """For each learnt field, a factor on the learning rate.

        A length of 1,000 needs large steps, and the period of a long series tiny ones. So each
        field's step follows from how fast it changes `gram`, the kernel on some of the labels.
        """
        values, structure = jax.tree.flatten(self.learnt())
        matrix, change = jax.linearize(
            lambda leaves: gram(self.with_learnt(jax.tree.unflatten(structure, leaves))), values
        )
        rng, sizes = np.random.default_rng(0), []
        for number, value in enumerate(values):
            direction = [jnp.zeros_like(other) for other in values]
            direction[number] += rng.choice([-1, 1], value.shape)
            speed = jnp.sqrt(jnp.sum(change(direction) ** 2) / jnp.sum(matrix**2) + 1e-20)
            largest = jnp.sqrt(jnp.maximum(jnp.mean(value**2), 1))
            sizes.append(jnp.fmin(_CHANGE_IN_A_STEP / speed, largest))
        return jax.tree.unflatten(structure, sizes)


class Constant(Kernel):
    """k = 1: a level."""

    def __call__(self, a: Left, b: Right) -> Gram:
        return jnp.ones((1, 1), a.dtype)


class InnerProductKernel(Kernel):
    """A function of two rows' inner product p and their squared norms n and n'.

    Subclass it with a `from_products`. Unlike other kernels it sees large categories and missing
    views, since they only add to those three. It expects features of about unit variance in all.

    Attributes:
        log_sharpness: The log of a factor on all three, which is one over a squared length.
        spread: Its prior deviation.
    """

    log_sharpness: Scalar = 0.0
    spread: float = static(default=0.8)

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        raise NotImplementedError

    def __call__(self, a: Left, b: Right) -> Gram:
        return self.on_features(WeightedFeatures(a, b, jnp.ones(a.shape[1], a.dtype)))

    def on_features(self, features: WeightedFeatures) -> Gram:
        sharpness = jnp.exp(self.log_sharpness)
        hidden = jax.tree.map(lambda part: sharpness * part, features.hidden)
        sharpened = features._replace(weights=sharpness * features.weights, hidden=hidden)
        return self.from_products(*sharpened.products())

    def log_prior(self) -> Scalar:
        return -((self.log_sharpness / self.spread) ** 2) / 2

    def step_sizes(self, gram: Callable[[Self], Gram]) -> dict[str, PyTree]:
        return jax.tree.map(lambda _: 1.0, self.learnt())


class Linear(InnerProductKernel):
    """k = p: slopes."""

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        return product


class Matern(InnerProductKernel):
    """k = (1 + s) exp(-s), with s² = 1.5 |x - x'|²: any smooth surface."""

    def __call__(self, a: Left, b: Right) -> Gram:
        # Far from zero, a squared distance would be lost in the difference of large products.
        return super().__call__(a - a[:1], b - a[:1])

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        distance = jnp.sqrt(1.5 * jnp.maximum(left + right - 2 * product, 0) + 1e-8)
        return (1 + distance) * jnp.exp(-distance)


class Pairs(InnerProductKernel):
    """k = b², with b = 2p / √((1 + n)(1 + n')): products of two features.

    The denominator bounds the variance, which a rare level's large features would blow up.
    """

    interacts = True

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        return 4 * product**2 / (1 + left) / (1 + right)


class Triples(InnerProductKernel):
    """k = (b + b² + b³/2) / 2.5, with the b of `Pairs`: products of up to three features."""

    interacts = True

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        bounded = 2 * product * jax.lax.rsqrt(1 + left) * jax.lax.rsqrt(1 + right)
        return (bounded + bounded**2 + bounded**3 / 2) / 2.5


class PartlyLocal(InnerProductKernel):
    """k = 0.6 p + 0.4 exp(-|x - x'|²).

    On a manifold's features, the first part carries a label far, and the second finds clusters.
    """

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        return 0.6 * product + 0.4 * jnp.exp(-jnp.maximum(left + right - 2 * product, 0))


class MinMax(InnerProductKernel):
    """Tanimoto's k = p / (n + n' - p). On counts in unary code, that is Σ min / Σ max."""

    def from_products(self, product: Gram, left: Gram, right: Gram) -> Gram:
        return (product + 1e-3) / (left + right - product + 1e-3)
