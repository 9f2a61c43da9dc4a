"""Every tuned constant of the additive model. A fitted model keeps the values that it had."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Config:
    """Scales are standard deviations of the latent value, in the family's `unit`.

    Attributes:
        terms: For each kernel in `kernels.KERNELS`, its typical scale under each relation in
            `kernels.RELATIONS`.
        scale_spread: The prior deviation of a term's log scale about the typical one.
        relevance_spread: That of a column's log relevance, which all kernels share.
        own_relevance_spread: That of each kernel's addition to it.
        width_spread: That of a kernel's log inverse width.
        task_spread: The scale of the Student's t prior on the log of a task's own factor.
        num_steps: How many steps `fit` takes.
        learning_rate: Adam's first step, which then decays along a cosine.
        site_rate: How far each step moves the sites along the natural gradient.
        max_exact_labels: Hyperparameters are learnt from this many labels. Past it, the
            posterior of all labels goes through inducing rows.
        shared_inducing_rows: How many of those serve all tasks.
        own_inducing_rows: The most that serve one task.
        inducing_sweeps: How many times that posterior's sites are moved.
    """

    terms: tuple[tuple[str, tuple[float, ...]], ...] = (
        ("constant", (1.0, 0.35, 0.15)),
        ("linear", (0.55, 0.15, 0.1)),
        ("smooth", (0.45, 0.15, 0.1)),
        ("steps", (0.3, 0.1, 0.07)),
        ("boxes", (0.3, 0.12, 0.07)),
    )
    scale_spread: float = 1.0
    relevance_spread: float = 1.0
    own_relevance_spread: float = 0.7
    width_spread: float = 0.8
    task_spread: float = 0.2
    num_steps: int = 40
    learning_rate: float = 0.25
    site_rate: float = 0.6
    max_exact_labels: int = 2048
    shared_inducing_rows: int = 768
    own_inducing_rows: int = 256
    inducing_sweeps: int = 8
