"""The family of a label matrix. All traceable."""

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents, Wrapper


class EachOutput(Wrapper):
    """One family for each output. The fields of `inner` have a leading axis for the outputs.

    Its methods take the output's number in place of the task's.
    """

    @property
    def unit(self) -> float:  # type: ignore[override]
        return self.inner.unit

    def _of(self, output: Scalar) -> Family:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[output], self.inner)

    def log_prob(self, f: Latents, y: Array, task: Scalar) -> Scalar:
        return self._of(task).log_prob(f, y, 0)

    def log_prior(self) -> Scalar:
        if not jax.tree.leaves(self.inner):
            return 0.0
        return jax.vmap(lambda family: family.log_prior())(self.inner).sum()

    def start(self, y: Array, task: Scalar) -> Array | None:
        return self._of(task).start(y, 0)

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return self._of(task).sample(key, f, 0)

    def information(self, f: Latents, task: Scalar) -> Latents:
        return self._of(task).information(f, 0)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self._of(task).mean(mean, variance, 0)

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        return self._of(task).log_predictive(mean, variance, y, 0)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self._of(task).quantile(mean, variance, 0, level)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        return self._of(task).survival(mean, variance, 0, y)
