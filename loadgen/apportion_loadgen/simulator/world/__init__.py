"""This package simulates the pods. Nothing in it may share a performance formula with a policy.

The hot loops are compiled by numba, so their state is arrays in named tuples.
"""
