"""`apportion import` turns HPAs and KEDA ScaledObjects into our resources. Only `run` and `cluster` do any I/O."""
