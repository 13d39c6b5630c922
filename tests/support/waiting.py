import time


def until(probe, timeout_seconds=120, context=None, pause_seconds=0.1):
    """Poll until `probe` returns something true, and return that. The time-out only bounds a failure.

    A probe may index what is not there yet, such as a field of status that is still to be written.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        missing = None
        try:
            if result := probe():
                return result
        except LookupError as error:
            missing = error
        if time.monotonic() > deadline:
            raise AssertionError(
                f"still not true after {timeout_seconds}s\n{context() if context else ''}"
            ) from missing
        time.sleep(pause_seconds)
