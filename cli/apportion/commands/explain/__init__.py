"""`apportion explain`: why an app has its replicas, or a Job its site."""
