"""A member for classes that learns their shape from the unlabeled rows."""
