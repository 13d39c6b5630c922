"""This package runs the operator's own decision code, and its rivals, against simulated pods."""
