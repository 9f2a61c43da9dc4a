"""Amounts, shares, gross errors, weights, trials and censored values, on real tables."""
