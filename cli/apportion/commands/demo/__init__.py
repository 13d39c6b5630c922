"""`apportion demo` runs web apps, a batch app and Jobs on a local cluster, in a pool that is too small for them."""
