"""This package simulates sites, Jobs and contention in virtual time, so that routers can be compared."""
