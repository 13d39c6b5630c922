"""What a replica is worth and who gets it. Nothing in this package does I/O or reads a clock."""
