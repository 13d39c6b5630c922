"""Models that turn an app's readings into a value curve: its expected value with each number of replicas."""
