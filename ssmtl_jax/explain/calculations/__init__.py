"""The numbers behind the explanations. All on the host."""
