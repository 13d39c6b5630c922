"""`apportion demo`: web apps and a batch app in a pool that is too small, and routed Jobs, live on a local cluster."""
