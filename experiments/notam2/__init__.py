"""NOTAM² on planted and real multi-view data, beside linear baselines."""
