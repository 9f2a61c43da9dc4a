"""Chooses the rows to label next. On the host."""
