"""This package holds what sets the counts in a simulation: the operator's own decision code, or a rival."""
