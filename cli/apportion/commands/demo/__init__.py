"""`apportion demo` runs web apps, a queue, a batch app and Jobs on a local cluster that is too small for them."""
