"""Asks a model's predictor about the rows of a table. On the host."""
