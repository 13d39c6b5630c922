"""Remember why one team's waiting Jobs do not fit, so that a long queue costs little and delays no other team."""

from collections import Counter
from collections.abc import Hashable, Set

from apportion_controller.kube.jobs import BatchJob
from apportion_models.domain.problems import Problem

# In one round, a team may spend this long on finding that new Jobs do not fit, and as long again on old ones.
TURN_SECONDS = 0.05
# A queue of no more shapes than this is always tried in full, however slow the machine.
TRIES_IN_ANY_TURN = 32


def shape_of(job: BatchJob) -> Hashable:
    """Equal for those of a team's Jobs that fit or fail together. A long queue is mostly copies of a few Jobs."""
    return job.demand.key, job.template.priority_class, job.template.claims


class Backlog:
    """The shapes of one namespace's Jobs that did not fit.

    When the room may have changed, a *sweep* tries each of them again. It usually takes one round. One that outlasts
    the team's turn goes on in the next round, and is not begun anew meanwhile, so that every Job is reached.
    """

    def __init__(self) -> None:
        self._problems: dict[Hashable, Problem] = {}
        self._due: set[Hashable] = set()
        self._swept_room: object = None
        self._behind = False
        # What this round has spent, by whether the shape had been tried before.
        self._tries, self._seconds = Counter[bool](), {False: 0.0, True: 0.0}

    def is_up_to_date(self, room: object) -> bool:
        return not self._due and self._swept_room == room

    def begin_round(self, shapes: Set[Hashable], room: object) -> None:
        """`shapes` are those that wait. `room` is any value that is equal for as long as the same Jobs would fit."""
        for gone in self._problems.keys() - shapes:
            self.fitted(gone)
        self._behind = self._behind and bool(self._due)
        if not self._behind and room != self._swept_room:
            self._due, self._swept_room = set(self._problems), room
        self._tries, self._seconds = Counter(), {False: 0.0, True: 0.0}

    def problem(self, shape: Hashable) -> Problem | None:
        return self._problems.get(shape)

    def should_try(self, shape: Hashable) -> bool:
        again = shape in self._problems
        if again and shape not in self._due:
            return False
        if self._tries[again] < TRIES_IN_ANY_TURN or self._seconds[again] < TURN_SECONDS:
            return True
        self._behind |= again
        return False

    def blocked(self, shape: Hashable, problem: Problem, seconds_spent: float) -> None:
        again = shape in self._problems
        self._tries[again] += 1
        self._seconds[again] += seconds_spent
        self._problems[shape] = problem
        self._due.discard(shape)

    def fitted(self, shape: Hashable) -> None:
        self._problems.pop(shape, None)
        self._due.discard(shape)
