"""Which waiting Jobs bid, whose turn it is, and in what order they are released."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from apportion_models.allocation.job_bids import JobAwards, JobBid, JobOffers, JobTurn, RoomForJobs
from apportion_models.allocation.nodes import JobPods
from apportion_models.domain.timing import Timing
from apportion_models.routing.job_value import QueuedJob, StartedJob, bid_per_hour, bids_from, share_of, urgent_from
from apportion_models.routing.pool_room import JobStanding, exceeds, left_by_floors
from apportion_models.units import Resources

# These keep a tick's work the same, however many Jobs wait.
MAX_BIDS_OF_A_NAMESPACE = 16
MAX_BIDS = 64
MAX_VALUED_OF_A_NAMESPACE = 512
MAX_TURNS_TRIED = 4

# A Job may have a turn once it has waited this long. One with a curve counts from when it became urgent.
PATIENCE_WINDOWS = 10
# A Job's first turn lasts at most this long, and each further one twice as long as the last.
FIRST_TURN_WINDOWS = 60
# Once a Job has been due a turn for this long, not even a higher bid passes it.
OUTBID_WINDOWS = 240
# Batch apps leave this share of the pool to Jobs that have waited, on average over time.
JOBS_SHARE = 0.1


class Seat(NamedTuple):
    """Where a Job would fit if apps gave way."""

    site: str
    in_pool: bool = True
    placing: JobPods | None = None


# It is given a Job, and the uids of running Jobs to think away.
SeatFinder = Callable[[QueuedJob, Collection[str]], Seat | None]


@dataclass
class _Setbacks:
    """What has gone wrong for one Job."""

    rests_until: float = -math.inf
    rests: int = 0
    next_turn: float = -math.inf
    """Set for a namespace, when one of its turns lapses."""
    lapsed_turns: int = 0
    last_lapse: float = -math.inf
    ticks_unused: int = 0
    """For how long the room that it won has stood empty."""


@dataclass
class _Rotation:
    """Who has had a turn."""

    last_turns: dict[str, float] = field(default_factory=dict)
    """By namespace."""
    retries: dict[str, float] = field(default_factory=dict)
    """By uid: when a Job that could not have started may try again."""


@dataclass
class Turn:
    """The Job for which room is kept as other Jobs end."""

    job: QueuedJob
    began: float
    could_start_at: float
    """When a tick last found that it would start once the Jobs that passed it had ended."""
    seat: Seat
    passed_by: Sequence[StartedJob]
    outranks_batch: bool = False

    @property
    def expected_start(self) -> float:
        """Going by those of the Jobs that passed it whose run times are known."""
        ends = (job.released + job.run_times.expected_seconds for job in self.passed_by if job.run_times)
        return max(ends, default=-math.inf)


class WaitingLine:
    """Remembers whose turn it is, and which Jobs were given room in vain. It does no I/O and reads no clock."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._turn: Turn | None = None
        self._setbacks: defaultdict[str, _Setbacks] = defaultdict(_Setbacks)
        self._namespaces: defaultdict[str, _Setbacks] = defaultdict(_Setbacks)
        self._batch_yields = False
        self._rotations = {yields: _Rotation() for yields in (False, True)}
        """Turns go round apart while batch apps would yield, or one team's turns might always fall when they do not."""
        self._had_turns: set[str] = set()
        self._owed_to_batch_seconds = 0.0
        """What Jobs have held on their turns beyond their share, in seconds of the whole pool."""
        self._last_tick: float | None = None

    @property
    def _patience_seconds(self) -> float:
        return PATIENCE_WINDOWS * self.timing.window_seconds

    @property
    def counts_a_turn(self) -> bool:
        """A Job may be running on its turn, so `offers` must be called although no Job waits."""
        return bool(self._turn or self._had_turns)

    def turn_in_force(self, awards: JobAwards) -> Turn | None:
        """Room is kept for a Job only while that would get it started."""
        return self._turn if self._turn and awards.turn == self._turn.job.uid and awards.turn_can_start else None

    def turn_from(self, job: QueuedJob) -> float:
        return (urgent_from(job, self.timing) if job.sla else job.created) + self._patience_seconds

    def in_order(
        self, waiting: Sequence[QueuedJob], awards: JobAwards, now: float
    ) -> list[tuple[QueuedJob, JobStanding]]:
        """`waiting` is oldest first. Winners come first, then other bidders, then the turn, and then the rest."""
        turn, places = self.turn_in_force(awards), {uid: place for place, uid in enumerate(awards.bids)}
        gap_seconds = turn.expected_start - now if turn else 0.0
        first, rest = [], []
        for job in waiting:
            if job.uid in awards.winners:
                first.append((job, JobStanding.WINNER))
            elif (turn and job.uid == turn.job.uid) or (job.uid in places and awards.bids[job.uid].value_per_hour):
                first.append((job, JobStanding.PASSING))
            else:
                gone_in_time = gap_seconds > 0 and job.run_times and job.run_times.cautious_seconds <= gap_seconds
                rest.append((job, JobStanding.PASSING if gone_in_time else JobStanding.IN_LINE))
        return sorted(first, key=lambda entry: (entry[1], places.get(entry[0].uid, len(places)))) + rest

    def kept(self, waiting: Sequence[QueuedJob], awards: JobAwards) -> list[tuple[QueuedJob, JobStanding]]:
        """The Jobs whose room in the pool's sums no Job of a later standing may take."""
        turn = self.turn_in_force(awards)
        uid = turn.job.uid if turn and turn.seat.in_pool else None
        winners = {uid for uid in awards.winners if awards.bids[uid].size}
        return [
            (job, JobStanding.WINNER if job.uid in winners else JobStanding.PASSING)
            for job in waiting
            if job.uid in winners or job.uid == uid
        ]

    def note_unused(self, job: QueuedJob, now: float) -> None:
        """For one more tick, the room that the Job won has been free and no site has taken it."""
        self._setbacks[job.uid].ticks_unused += 1
        if self._setbacks[job.uid].ticks_unused * self.timing.interval_seconds >= self._patience_seconds:
            self.rest(job, now)

    def rest(self, job: QueuedJob, now: float) -> None:
        """Apps gave way to it in vain. Its namespace rests too, since its next Job is likely to fail alike."""
        own = self._setbacks[job.uid]
        own.rests, own.ticks_unused = own.rests + 1, 0
        own.rests_until = now + self._patience_seconds * 2 ** min(own.rests, 10)
        self._namespaces[job.namespace].rests_until = now + self._patience_seconds

    def offers(
        self,
        waiting: Sequence[QueuedJob],
        running: Sequence[StartedJob],
        room: RoomForJobs,
        seat_of: SeatFinder,
        now: float,
    ) -> JobOffers:
        """What to bring to the next tick. Call it once after each, with the Jobs that still wait, oldest first."""
        self._forget_ended(waiting, running, room.capacity, now)
        held = {name: sum(job.size.get(name, 0) for job in running) for name in room.capacity}
        awake = [job for job in waiting if not (self._rests(job, now) or exceeds(job.size, left_by_floors(job, room)))]
        if self._batch_yields != (yields := room.batch_could_yield and self._below_share(running, room.capacity)):
            self._batch_yields, self._turn = yields, self.turn_in_force(room.awards)
        self._review_turn(awake, running, room.awards, seat_of, now)
        if self._turn is None:
            self._turn = self._next_turn(awake, running, seat_of, now)
        may_start = {job.uid: job for job in awake if not exceeds(job.size, left_by_floors(job, room), held)}
        bids = self._bids(list(may_start.values()), room.capacity, seat_of, now)
        if (turn := self._turn) is None:
            return JobOffers(bids)

        own = self._bid(turn.job, turn.seat, now)
        bids = [bid for bid in bids if bid.uid != own.uid]
        if self.turn_in_force(room.awards):
            may_be_outbid = now < self.turn_from(turn.job) + OUTBID_WINDOWS * self.timing.window_seconds
            bids = [bid for bid in bids if may_be_outbid and _most_counted(bid) > _most_counted(own)]
        if own.uid in may_start and (seat := seat_of(turn.job, ())):
            bids.append(self._bid(turn.job, seat, now))
        passing = {(job.namespace, job.name): job.size for job in turn.passed_by}
        staying = [job for job in running if (job.namespace, job.name) not in passing]
        # Room that batch apps have begun to make is not taken back because another Job has started meanwhile.
        promised = turn.outranks_batch and own.uid in room.awards.winners
        turn.outranks_batch = promised or self._below_share(staying, room.capacity)
        return JobOffers(bids, JobTurn(own, passing, turn.outranks_batch))

    def _below_share(self, running: Sequence[StartedJob], capacity: Resources) -> bool:
        return self._owed_to_batch_seconds <= 0 and _share_held(running, capacity) < JOBS_SHARE

    def _forget_ended(
        self, waiting: Sequence[QueuedJob], running: Sequence[StartedJob], capacity: Resources, now: float
    ) -> None:
        """Also counts what Jobs have held on their turns since the last tick."""
        if self._turn:
            self._had_turns.add(self._turn.job.uid)
        on_turns = [job for job in running if job.uid in self._had_turns]
        share = _share_held(on_turns, capacity)
        seconds = max(now - (self._last_tick or now), 0)
        self._owed_to_batch_seconds = max(self._owed_to_batch_seconds + (min(share, 1) - JOBS_SHARE) * seconds, 0)
        self._had_turns, self._last_tick = {job.uid for job in on_turns}, now

        uids, namespaces = {job.uid for job in waiting}, {job.namespace for job in waiting}
        for uid in [uid for uid, own in self._setbacks.items() if uid not in uids and own.rests_until <= now]:
            del self._setbacks[uid]
        for name in [name for name, own in self._namespaces.items() if max(own.rests_until, own.next_turn) <= now]:
            del self._namespaces[name]
        for rotation in self._rotations.values():
            rotation.last_turns = {name: time for name, time in rotation.last_turns.items() if name in namespaces}
            rotation.retries = {uid: time for uid, time in rotation.retries.items() if time > now}

    def _about(self, job: QueuedJob) -> Iterator[_Setbacks]:
        return filter(None, (self._setbacks.get(job.uid), self._namespaces.get(job.namespace)))

    def _rests(self, job: QueuedJob, now: float) -> bool:
        return any(now < own.rests_until for own in self._about(job))

    def _bid(self, job: QueuedJob, seat: Seat, now: float) -> JobBid:
        key, value = f"{job.namespace}/{job.name}", bid_per_hour(job, self.timing, now)
        return JobBid(job.uid, key, job.tenant, job.size if seat.in_pool else {}, value, job.pods, seat.placing)

    def _bids(self, waiting: Sequence[QueuedJob], capacity: Resources, seat_of: SeatFinder, now: float) -> list[JobBid]:
        """Namespaces fill the places by turns, each with the Jobs that bid most for their size."""
        urgent: defaultdict[str, list[QueuedJob]] = defaultdict(list)
        copies = Counter[object]()
        for job in waiting:
            if job.sla and len(urgent[job.namespace]) < MAX_VALUED_OF_A_NAMESPACE:
                # Of Jobs that are alike, the oldest bid most.
                alike = job.namespace, id(job.sla), job.run_times, *job.size.items()
                if copies[alike] < MAX_BIDS_OF_A_NAMESPACE and now >= bids_from(job, self.timing):
                    copies[alike] += 1
                    urgent[job.namespace].append(job)

        def pressure(value_per_hour: float, size: Resources) -> float:
            return value_per_hour / max(share_of(size, capacity), 1e-9)

        def best_of(jobs: list[QueuedJob]) -> Iterator[JobBid]:
            jobs.sort(key=lambda job: -pressure(bid_per_hour(job, self.timing, now), job.size))
            seats = ((job, seat_of(job, ())) for job in jobs)
            bids = (self._bid(job, seat, now) for job, seat in seats if seat and seat.in_pool)
            return islice(bids, MAX_BIDS_OF_A_NAMESPACE)

        by_turns = filter(None, chain.from_iterable(zip_longest(*map(best_of, urgent.values()))))
        return sorted(islice(by_turns, MAX_BIDS), key=lambda bid: -pressure(_most_counted(bid), bid.size))

    def _review_turn(
        self,
        waiting: Sequence[QueuedJob],
        running: Sequence[StartedJob],
        awards: JobAwards,
        seat_of: SeatFinder,
        now: float,
    ) -> None:
        if (turn := self._turn) is None:
            return
        if self.turn_in_force(awards):
            turn.could_start_at = now
        self._turn = None
        if (job := next((job for job in waiting if job.uid == turn.job.uid), None)) is None:
            return
        own, lasted = self._setbacks[job.uid], now - turn.began
        if lasted > FIRST_TURN_WINDOWS * self.timing.window_seconds * 2**own.lapsed_turns:
            # What runs now may never end. Its next turn does not count on that, and others get as long as it had.
            own.lapsed_turns, own.last_lapse = own.lapsed_turns + 1, now
            self._namespaces[job.namespace].next_turn = now + lasted
        elif awards.turn == job.uid and now - turn.could_start_at > self.timing.window_seconds:
            self._rotations[self._batch_yields].retries[job.uid] = now + self._patience_seconds
        elif renewed := self._turn_for(job, running, seat_of, now):
            self._turn = replace(turn, job=job, seat=renewed.seat, passed_by=renewed.passed_by)

    def _next_turn(
        self, waiting: Sequence[QueuedJob], running: Sequence[StartedJob], seat_of: SeatFinder, now: float
    ) -> Turn | None:
        """The namespace whose last turn is longest ago comes first, with its oldest Job."""
        oldest, rotation = dict[str, QueuedJob](), self._rotations[self._batch_yields]
        for job in waiting:
            if job.created + self._patience_seconds > now:
                break
            due = job.namespace not in oldest and job.uid not in rotation.retries and now >= self.turn_from(job)
            if due and all(now >= own.next_turn for own in self._about(job)):
                oldest[job.namespace] = job
        by_turns = sorted(oldest.values(), key=lambda job: rotation.last_turns.get(job.namespace, -math.inf))
        for job in by_turns[:MAX_TURNS_TRIED]:
            rotation.last_turns[job.namespace] = now
            if turn := self._turn_for(job, running, seat_of, now):
                return turn
            rotation.retries[job.uid] = now + self._patience_seconds
        return None

    def _turn_for(self, job: QueuedJob, running: Sequence[StartedJob], seat_of: SeatFinder, now: float) -> Turn | None:
        """Older Jobs have not passed it. They may never end, so no room is kept idle to wait for them."""
        since = self._setbacks[job.uid].last_lapse
        passed_by = [other for other in running if other.created > job.created and other.released > since]
        seat = seat_of(job, {other.uid for other in passed_by})
        return Turn(job, now, now, seat, passed_by) if seat else None


def _share_held(running: Sequence[StartedJob], capacity: Resources) -> float:
    return share_of({name: sum(job.size.get(name, 0) for job in running) for name in capacity}, capacity)


def _most_counted(bid: JobBid) -> float:
    cap = bid.tenant.max_value_per_hour
    return bid.value_per_hour if cap is None else min(bid.value_per_hour, cap)
