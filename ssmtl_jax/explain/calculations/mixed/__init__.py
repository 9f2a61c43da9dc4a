"""The labels refitted as a mixed model, for answers about the population of groups. On the host.

A model that predicts well shrinks every effect, and knows its own groups better than it knows their
population. So an effect that is asked about is fitted again: unshrunk, with a slope in each group,
and beside the curves and interactions that the model has found in the other columns.

| Module | Job |
|---|---|
| `responses` | The labels and the likelihood, on the scale that is asked for |
| `design` | The fixed and the random effects of any rows |
| `equations` | Henderson's equations, and the restricted likelihood of the variances |
| `refit` | Fits them, and gives weighted sums of predictions |
| `profiles` | A variance's interval |
"""
