"""This package works out what Apportion would have done with an app's past traffic."""
