"""`apportion check` finds what would go wrong, before the operator meets it."""
