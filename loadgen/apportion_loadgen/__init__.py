"""This package makes traffic and places to send it: traces, a load generator, a simulator and a local cluster."""
