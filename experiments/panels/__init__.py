"""Forecasts of real grouped series."""
