"""Which of a queue's workers may take messages, and when. Both engines rest on this."""

from apportion_loadgen.simulator.world.compiled import compiled_in_place
from apportion_models.arrays import Floats, Ints


@compiled_in_place
def members_at(ready_at: Floats, moment: float, end: float, members: Ints) -> tuple[int, float, float]:
    """Fills `members` with the pods that are Ready at this moment, oldest first.

    Returns how many they are, when the last of them joined, and when the next one joins, or else `end`.
    """
    count, joined, until = 0, -1e9, end
    for pod in range(len(ready_at)):
        if ready_at[pod] <= moment:
            members[count] = pod
            count, joined = count + 1, max(joined, ready_at[pod])
        else:
            until = min(until, ready_at[pod])
    return count, joined, until
