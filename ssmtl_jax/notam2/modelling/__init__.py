"""The model: its data (`design`), its parameters and their prior, and its likelihood."""
