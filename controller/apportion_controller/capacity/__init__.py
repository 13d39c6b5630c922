"""This package works out what a pool has to share, and records what its apps and Jobs have been promised."""
