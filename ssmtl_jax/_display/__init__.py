"""Tables of findings, and what the plots share."""
