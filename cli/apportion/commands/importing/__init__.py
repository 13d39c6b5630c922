"""HPAs and KEDA ScaledObjects to our resources. Only `run` and `cluster` do any I/O."""
