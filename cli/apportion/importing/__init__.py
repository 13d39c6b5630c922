"""HPAs and KEDA ScaledObjects to our resources. Only `run` reads or prints."""
