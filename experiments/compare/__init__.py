"""The one runner of the comparisons in `experiments.suites`."""
