"""Scalers and bases: maps from a table to features, all found without labels."""
