"""Many classes with one or five labels each, on embeddings and measurements."""
