"""Stored posterior draws, and the predictions that are made from them."""
