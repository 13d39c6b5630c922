"""Job streams and the background load of sites. Both can be replayed, so every policy meets the same."""
