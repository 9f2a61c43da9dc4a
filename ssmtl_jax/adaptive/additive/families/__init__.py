"""Likelihoods of one label given its latent values. Their fields are learnt with the kernels'."""

from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.families.binomial import Binomial
from ssmtl_jax.adaptive.additive.families.censored import Censored
from ssmtl_jax.adaptive.additive.families.classes import Bernoulli, Ordinal, Softmax
from ssmtl_jax.adaptive.additive.families.counts import Count
from ssmtl_jax.adaptive.additive.families.each_output import EachOutput
from ssmtl_jax.adaptive.additive.families.hurdle import Hurdle
from ssmtl_jax.adaptive.additive.families.indicators import Indicators
from ssmtl_jax.adaptive.additive.families.measured import Measured
from ssmtl_jax.adaptive.additive.families.normal import Gaussian, Real
from ssmtl_jax.adaptive.additive.families.positive import Positive
from ssmtl_jax.adaptive.additive.families.rescaling import Rescaled, rescaled
from ssmtl_jax.adaptive.additive.families.robust import Robust
from ssmtl_jax.adaptive.additive.families.shares import Share
from ssmtl_jax.adaptive.additive.families.varying_noise import VaryingNoise
from ssmtl_jax.adaptive.additive.families.warped import Standardized, Warped

__all__ = [
    "Bernoulli",
    "Binomial",
    "Censored",
    "Count",
    "EachOutput",
    "Family",
    "Gaussian",
    "Hurdle",
    "Indicators",
    "Latents",
    "Measured",
    "Ordinal",
    "Positive",
    "Real",
    "Rescaled",
    "Robust",
    "Share",
    "Softmax",
    "Standardized",
    "VaryingNoise",
    "Warped",
    "rescaled",
]
