"""Traffic and places to send it: traces, a load generator, a sample app and a local cluster."""
