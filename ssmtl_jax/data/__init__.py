"""Reads and checks what users pass: tables, targets, task ids and row ids. All on the host."""
