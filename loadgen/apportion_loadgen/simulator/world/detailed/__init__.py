"""The request-level engine for workloads that have `details`. It counts a request when it ends, as a histogram does.

Each app has its own random draws, so its world does not depend on the apps beside it.
"""
