"""What Apportion would have done with an app's past traffic."""
