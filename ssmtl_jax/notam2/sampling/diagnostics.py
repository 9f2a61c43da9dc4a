"""Whether the chains can be trusted, and what to do if not."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri
from scipy.stats import rankdata

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.notam2.posterior.draws import Draws

MAX_R_HAT = 1.05
MIN_EFFECTIVE_SIZE = 200
MAX_LAST_ATOM_SHARE = 0.1

_MAX_CHECKED = 500


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """Convergence of the quantities that are reported, such as "predictions" and "view_on".

    Attributes:
        r_hat: For each quantity, the worst rank-normalized split R-hat among its entries.
        effective_size: For each, the smallest bulk effective sample size.
        divergences: How many HMC steps diverged after the warm-up.
        last_atom_share: The share of view pairs that fell through to the last atom.
    """

    r_hat: dict[str, float]
    effective_size: dict[str, float]
    divergences: int
    last_atom_share: float

    @property
    def advice(self) -> list[str]:
        """A sentence or two for each thing that is wrong. Empty if all is well."""
        messages = []
        name = max(self.r_hat, key=self.r_hat.__getitem__)
        if not self.r_hat[name] < MAX_R_HAT:
            messages.append(
                f"The chains disagree on {name} (R-hat {self.r_hat[name]:.2f}). Raise num_warmup "
                "and num_samples, or use atoms='isotropic'."
            )
        name = min(self.effective_size, key=self.effective_size.__getitem__)
        if not self.effective_size[name] > MIN_EFFECTIVE_SIZE:
            messages.append(
                f"{name} has an effective sample size of {self.effective_size[name]:.0f}, below "
                f"{MIN_EFFECTIVE_SIZE}. Raise num_samples or num_chains."
            )
        if self.divergences:
            messages.append(f"{self.divergences} HMC steps diverged. Raise num_warmup.")
        if self.divergences and "noise_scale" in self.r_hat:  # Classes have no noise to sample.
            messages.append("If y is almost free of noise, fit within jax.enable_x64().")
        if self.last_atom_share > MAX_LAST_ATOM_SHARE:
            messages.append(
                f"{self.last_atom_share:.0%} of view pairs sit on the last atom. Raise truncation."
            )
        return messages


def diagnose(draws: Draws) -> Diagnostics:
    """Check each quantity, or 500 evenly spaced entries of a larger one. On the host."""
    pairs = np.stack(np.triu_indices(draws.num_tasks, 1))
    left, right = pairs[:, _spaced(pairs.shape[1])]
    loadings = draws.task_loadings
    quantities = {
        "predictions": draws.fitted,
        "weights": draws.checked_weights,
        "noise_scale": draws.task_noise_scale,
        "task_correlations": np.sum(loadings[:, :, left] * loadings[:, :, right], axis=-1),
        "view_on": draws.view_on,
        "view_links": draws.view_links,
        "view_correlations": draws.view_correlations.round(5),
    }
    r_hat, effective_size = {}, {}
    for name, values in quantities.items():
        values = values.reshape(*values.shape[:2], values[0, 0].size)
        values = values[..., _spaced(values.shape[2])]
        if not np.isfinite(values).all():
            r_hat[name], effective_size[name] = np.inf, 0.0
        elif (scores := _split_scores(values)).size:
            r_hat[name] = float(gelman_rubin(scores).max())
            # An antithetic chain can make the estimate negative, which is no cause for alarm.
            sizes = effective_sample_size(scores)
            effective_size[name] = float(np.where(sizes > 0, sizes, scores[..., 0].size).min())
    return Diagnostics(
        r_hat, effective_size, int(draws.divergences.sum()), float(draws.last_atom_share.mean())
    )


def combined(by_class: Sequence[Diagnostics]) -> Diagnostics:
    """The worst of each figure over the classes, and all their divergences."""
    names = dict.fromkeys(name for fit in by_class for name in fit.r_hat)
    return Diagnostics(
        {name: max(fit.r_hat.get(name, 0) for fit in by_class) for name in names},
        {name: min(fit.effective_size.get(name, np.inf) for fit in by_class) for name in names},
        sum(fit.divergences for fit in by_class),
        max(fit.last_atom_share for fit in by_class),
    )


def _spaced(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MAX_CHECKED)).astype(int)


def _split_scores(values: Shaped[Array, "chains draws _"]) -> Float[Array, "2*chains half _"]:
    """Split each chain in half, and rank-normalize the entries that are not constant."""
    chains, half = len(values), values.shape[1] // 2
    flat = values[:, : 2 * half].reshape(2 * chains * half, -1)
    ranks = rankdata(flat[:, (flat != flat[0]).any(axis=0)], axis=0)
    return ndtri((ranks - 0.375) / (len(flat) + 0.25)).reshape(2 * chains, half, ranks.shape[1])
