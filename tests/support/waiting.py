import time


def until(probe, timeout_seconds=120, context=None, pause_seconds=0.25):
    """Poll until `probe` returns something true, and return that. The time-out only bounds a failure."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still not true after {timeout_seconds}s\n{context() if context else ''}")
        time.sleep(pause_seconds)
    return result
