"""A clock that moves only when someone waits."""

from apportion_controller.clock import Clock


class VirtualClock(Clock):
    def __init__(self, seconds):
        self.seconds = seconds
        self.after_wait = lambda: None

    def now(self):
        return self.seconds

    def monotonic(self):
        return self.seconds

    def wait(self, event, seconds):
        if not event.is_set():
            self.seconds += max(seconds, 0)
            self.after_wait()
        return event.is_set()
