"""`apportion demo`: web apps and a batch app in a pool that is too small, live on a local cluster."""
