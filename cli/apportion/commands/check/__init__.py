"""`apportion check`: find what would go wrong, before the operator meets it."""
