"""Who sets the replica counts in a simulation: the operator's own decision code, or a baseline."""
