"""This package keeps a pool's account, which the tick, the router, `plan` and `check` share. Start at `account.py`."""
