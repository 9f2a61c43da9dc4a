"""Likelihoods of one label given its latent values. Their fields are learnt with the kernels'."""

from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.families.classes import Bernoulli, Ordinal, Softmax
from ssmtl_jax.adaptive.additive.families.counts import Count
from ssmtl_jax.adaptive.additive.families.each_output import EachOutput
from ssmtl_jax.adaptive.additive.families.indicators import Indicators
from ssmtl_jax.adaptive.additive.families.normal import Gaussian, Real
from ssmtl_jax.adaptive.additive.families.rescaling import Rescaled, rescaled

__all__ = [
    "Bernoulli",
    "Count",
    "EachOutput",
    "Family",
    "Gaussian",
    "Indicators",
    "Latents",
    "Ordinal",
    "Real",
    "Rescaled",
    "Softmax",
    "rescaled",
]
