"""The experiments of Liu et al.: the landmine data, the simulated tasks, and your own file."""
