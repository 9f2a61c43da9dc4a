"""The model of Liu et al.: its graph, likelihood, priors and EM, as pure functions."""
