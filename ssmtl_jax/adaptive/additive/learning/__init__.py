"""Learns the hyperparameters, and scores them."""
