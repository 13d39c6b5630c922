"""What the router sees of one site for one Job. The store and every RoutingModel depend on this order."""

LOADS = ("cpu", "memory", "disk", "network", "gpu")
# The filter bank: the latest sample, and exponential averages over this many of the pool's windows.
FILTER_WINDOWS = (0, 1, 5, 15)

LOAD_INPUTS = len(LOADS) * len(FILTER_WINDOWS)
# The ledger, and the Job's own part of the site, each as a share of the site's slots.
RUNNING, UNSEEN, FINISHED, OWN_SHARE = range(LOAD_INPUTS, LOAD_INPUTS + 4)
# The index sees everything before these two. They are for the policy.
INDEX_INPUTS = OWN_SHARE + 1
TRANSFER, AWAY = INDEX_INPUTS, INDEX_INPUTS + 1
INPUTS = AWAY + 1

# What a Job's run time can be spent on. A class's profile is its shares of these.
PROFILE = ("cpu", "disk", "network", "gpu")


def load_input(load: str, windows: int = 1) -> int:
    return LOADS.index(load) * len(FILTER_WINDOWS) + FILTER_WINDOWS.index(windows)
