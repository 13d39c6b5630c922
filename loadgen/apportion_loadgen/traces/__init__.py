"""Load over time: read from a file, or drawn from a model."""
