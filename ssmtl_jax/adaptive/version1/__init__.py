"""What a model from format 1 needs to predict as it did. Nothing here fits, and nothing changes."""
