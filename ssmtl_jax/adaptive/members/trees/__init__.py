"""Boosted trees and a forest of extra trees, as members. Scikit-learn grows them."""
