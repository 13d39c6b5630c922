"""This package holds the guards, which are the limits that bind every policy and every kind of work."""
