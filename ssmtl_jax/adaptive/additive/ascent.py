"""Adam on one vector. It suits NumPy too, where optax's would cost a compilation. Traceable."""

from jaxtyping import Float

from ssmtl_jax._core.arrays import namespace, pytree
from ssmtl_jax._core.shapes import Array, Scalar

Vector = Float[Array, " parameters"]

# A short memory, since the first gradients dwarf the rest.
_MEAN_DECAY, _SQUARE_DECAY = 0.4, 0.55


@pytree
class Adam:
    """Running means of the gradient and of its square, after `count` steps."""

    mean: Vector
    square: Vector
    count: Scalar

    @classmethod
    def at_rest(cls, like: Vector) -> "Adam":
        xp = namespace(like)
        return cls(xp.zeros_like(like), xp.zeros_like(like), xp.zeros((), like.dtype))

    def after(self, slope: Vector) -> "Adam":
        return Adam(
            _MEAN_DECAY * self.mean + (1 - _MEAN_DECAY) * slope,
            _SQUARE_DECAY * self.square + (1 - _SQUARE_DECAY) * slope**2,
            self.count + 1,
        )

    @property
    def direction(self) -> Vector:
        """Uphill, and about one long in each entry whose gradient is steady."""
        square = self.square / (1 - _SQUARE_DECAY**self.count)
        return self.mean / (1 - _MEAN_DECAY**self.count) / (square + 1e-8) ** 0.5
