"""From a table and its labels to what the members are fitted to."""
