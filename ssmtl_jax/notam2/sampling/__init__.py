"""The Markov chains and their diagnostics, and the sampling of tasks that come after a fit."""
