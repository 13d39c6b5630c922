"""This package holds the queueing models, which are the policies that need no training."""
