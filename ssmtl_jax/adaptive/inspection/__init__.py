"""The numbers behind the estimators' fitted attributes. All on the host."""
