"""This package holds tools that only the tests and the benchmarks use. It is not in the wheel."""
