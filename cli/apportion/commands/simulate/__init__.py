"""`apportion simulate` compares policies on simulated pods."""
