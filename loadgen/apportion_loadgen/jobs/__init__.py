"""This package makes and replays streams of Jobs and the background load of sites."""
