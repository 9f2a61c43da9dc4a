"""NOTAM² as a NumPyro model."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.stats import norm
from jaxtyping import Float
from numpyro import distributions as dist

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import Array, Column, Key, Scalar, Weights
from ssmtl_jax.notam2.modelling import marginal, sticks
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.parameters import NOISE_FREEDOM, Parameters, noise_site_scale

Sites = dict[str, Array]


def bartlett_freedom(width: int) -> Float[np.ndarray, " width"]:
    """The degrees of freedom of the χ² variables in an atom's `bartlett_diagonal`."""
    return 2.0 * width + 2 - np.arange(width)


def prior(design: Design) -> Parameters:
    """Sample all that relates tasks and views. Call it within a NumPyro model of your own.

    The sites are `sigma2`, `beta`, `agreement` (logit ρ) and `factors` (Λ) for the tasks; `alpha`,
    `xi` and `choices` (z) for the sticks; `kinds`, `log_scales`, `bartlett_diagonal` and
    `bartlett_lower` for the atoms; `intercept_scale` (ω); and `noise_scale` (s), `noise_spread`
    and `task_noise`. Some exist only for some settings. Traceable.
    """
    settings, views, width = design.settings, len(design.widths), max(design.widths)
    atoms, sites = settings.truncation, {}

    def draw(name: str, distribution: dist.Distribution, *shape: int) -> Array:
        value = numpyro.sample(name, distribution.expand(shape).to_event())
        is_float = jnp.issubdtype(jnp.result_type(value), jnp.floating)
        sites[name] = jnp.asarray(value, design.labels.dtype) if is_float else value
        return sites[name]

    draw("sigma2", dist.InverseGamma(*settings.sigma2_prior))
    if settings.mode == "learned":
        draw("beta", dist.Gamma(*settings.beta_prior))
        draw("agreement", dist.Normal(0.0, 3.0))  # Wide, as tasks often share all or nothing.
        draw("factors", dist.Normal(), design.num_tasks, settings.rank)

    alpha = draw("alpha", dist.Gamma(*settings.alpha_prior))
    weights = sticks.log_weights(alpha, draw("xi", dist.Exponential(), views, atoms - 1))
    draw("choices", dist.Categorical(logits=weights), len(weights))
    draw("kinds", dist.Categorical(jnp.array(settings.kind_probabilities)), atoms)
    draw("log_scales", dist.Normal(), atoms)
    if settings.atoms == "full":
        draw("bartlett_diagonal", dist.Chi2(bartlett_freedom(width)), atoms, width)
        if width > 1:
            draw("bartlett_lower", dist.Normal(), atoms, width * (width - 1) // 2)

    is_literal = settings.mode == "literal"
    draw("intercept_scale", dist.LogNormal(-1.0, 1.0 if is_literal or design.is_binary else 1.5))
    if not design.is_binary:
        draw("noise_scale", dist.LogNormal(-0.7, 0.7))
    if not (design.is_binary or is_literal):
        scales = noise_site_scale(draw("noise_spread", dist.LogNormal(-1.8, 0.8)), design.counts)
        draw("task_noise", dist.StudentT(NOISE_FREEDOM, 0, scales), design.num_tasks)
    return design.parameters(sites)


def model(design: Design, observed: bool = True) -> Parameters:
    """The prior, and the labels with coefficients and intercepts integrated out.

    With `observed=False` the labels are simulated instead, as the site `labels`: standardized
    targets or ±1, for the labeled rows sorted by task, then zeros for padding. Traceable.
    """
    params = prior(design)
    if not observed:
        numpyro.deterministic("labels", _simulate(numpyro.prng_key(), design, params))
        return params
    latent = None
    if design.is_binary:
        # `latent` holds |u|, and the label gives the sign. Its density is in the likelihood below,
        # so this distribution is masked: it gives only the support and a starting value.
        unit = dist.HalfNormal(jnp.ones_like(design.labels)).to_event().mask(False)
        latent = numpyro.sample("latent", unit)
    numpyro.factor("likelihood", log_likelihood(design, params, latent))
    return params


def site_log_likelihood(design: Design, sites: Mapping[str, Array]) -> Scalar:
    return log_likelihood(design, design.parameters(sites), sites.get("latent"))


@jax.jit
def log_likelihood(design: Design, params: Parameters, latent: Column | None) -> Scalar:
    """The log density of the targets, or for classes of `latent`, with its Jacobian."""
    if latent is None:
        return marginal.log_marginal(design, params, design.labels)
    # The scale and the density both need C. Built twice, it would be differentiated twice.
    covariance = marginal.row_covariance(design, params) if design.form == "row" else None
    scale = latent_scale(design, params) if covariance is None else jnp.sqrt(covariance.diagonal())
    value = marginal.log_marginal(design, params, _signed(design, scale * latent), covariance)
    return value + jnp.sum(design.is_real * jnp.log(scale))


def label_log_likelihoods(
    design: Design, params: Parameters, values: Column, weights: Weights
) -> Column:
    """Each label's, in the units of y, for leave-one-out cross-validation.

    It is given a draw of the `weights`. In the row form it is given the other rows' `values`, with
    the weights integrated out, since a label may pin its weights down too far to be left out.
    """
    if design.form == "row":
        precision = invert(marginal.row_covariance(design, params))[0]
        variance = 1 / precision.diagonal()
        mean = values - variance * matmul(precision, values)
    else:
        mean, variance = design.rows.times(weights), marginal.row_noise(design, params)
    if design.is_binary:
        return norm.logcdf(design.labels * (mean + design.label_mean) / jnp.sqrt(variance))
    return norm.logpdf(design.labels, mean, jnp.sqrt(variance)) - jnp.log(design.label_scale)


def gaussian_values(design: Design, params: Parameters, latent: Column | None) -> Column:
    """u - u₀, whose prior is N(0, C): the targets, or the probit's variables less their offset."""
    if latent is None:
        return design.labels
    return _signed(design, latent_scale(design, params) * latent)


def _signed(design: Design, sizes: Column) -> Column:
    return design.is_real * (design.labels * sizes - design.label_mean)


def latent_scale(design: Design, params: Parameters) -> Column:
    """The unit in which the site `latent` holds |u|.

    With fewer labels than weights, the labels say little about the coefficients' scale, but any
    fixed u pins it down, so a sampler that alternates between the two is slow. The row form
    therefore holds u in units of its prior deviation: when HMC changes the scale, u follows.
    """
    if design.form == "coefficient":
        return jnp.sqrt(marginal.row_noise(design, params))
    return jnp.sqrt(jnp.diagonal(marginal.row_covariance(design, params)))


def _simulate(key: Key, design: Design, params: Parameters) -> Array:
    weight_key, noise_key = jax.random.split(key)
    signal = design.rows.times(marginal.prior_weights(weight_key, design, params))
    values = signal + marginal.draw_noise(noise_key, design, params)
    return design.is_real * (jnp.sign(values + design.label_mean) if design.is_binary else values)
