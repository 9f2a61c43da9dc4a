"""From a table to centred, scaled views, with what each row lacks inferred. On the host."""
