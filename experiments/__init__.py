"""Protocols, peers and benchmarks. They use the public API only, and are not installed."""
