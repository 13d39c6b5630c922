"""This package works out what a replica is worth and who gets it. Nothing in it does I/O or reads a clock."""
