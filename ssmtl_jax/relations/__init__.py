"""How tasks are alike."""
