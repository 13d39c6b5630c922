"""This package holds the guards, which are the limits that bind every policy and every kind of work.

They apply in this order:

- `reverts.py` makes the operator back off from a workload whose count someone keeps resetting.
- `schedules.py` sets the fewest and the most replicas of the moment.
- `job_caps.py` keeps the bids of waiting Jobs within their tenants' caps.
- `bounds.py` holds the apps that may not move, and says between which counts the others may. It keeps an app that is
  still settling from shrinking, and `collapse.py` may raise an app's floor.
- `budget.py` keeps the solve within the pool, the tenants' caps and the ResourceQuotas.
- `stuck_pods.py` gives no share to replicas that get no node or never turn Ready.
- `node_fit.py` keeps only the growth that a node has room for, and only the cuts that make such room.
- `rate_limits.py` limits how far a count moves in one tick.
- `budget.py` then grants growth only from capacity that is free at this moment.
- `suspension.py` cancels every change in a suspended pool.
- `late_jobs.py` takes growth back if a Job got its room while the tick was deciding.

`floors_ahead.py` binds Jobs and not apps. It keeps them from room that a schedule's floor will need.

`binding.py` limits nothing. It names the guard that bound, for status.
"""
