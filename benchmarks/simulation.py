"""Playing a recorded fit on threads that each have a core. Times are in microseconds.

It follows the rules of `runtime/scheduler.py` and of the GIL, and charges for each hand-over.
It knows nothing of caches, memory bandwidth or clock speeds, which all favour one thread.
"""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass

from recording import Calls, Job

from stagewise.runtime.scheduler import CALLER_MICROSECONDS, IDLE_MICROSECONDS, WAKE_FANOUT

CACHE_MISS = 0.1  # to take a cache line from another core
SIGNAL = 3.0  # the system call that wakes a thread


@dataclass(eq=False)
class Thread:
    idle_from: float = -1e9
    is_calling: bool = False  # it is running Python calls, so it joins no job
    is_waiting: bool = False  # for its `map` to end; it joins jobs until it falls asleep


class Simulation:
    """Each thread that runs Python is a generator, which yields the time that it has reached."""

    def __init__(self, n_threads, wake):
        """`wake` is how long a sleeping thread takes to run again."""
        self.threads, self.wake = [Thread() for _ in range(n_threads)], wake
        self.gil_free_from = self.end = 0.0
        self.queue, self.order = [], itertools.count()

    def play(self, steps):
        self.threads[0].is_calling = True
        self._resume(self._run(steps, self.threads[0], 0.0), 0.0)
        while self.queue:
            process = heapq.heappop(self.queue)[2]
            try:
                self._resume(process, next(process))
            except StopIteration as stop:
                self.end = max(self.end, stop.value)
        return self.end

    def _resume(self, process, now):
        heapq.heappush(self.queue, (now, next(self.order), process))

    def _run(self, steps, thread, now):
        for step in steps:
            if self.queue and self.queue[0][0] < now:
                yield now
            if isinstance(step, Job):
                now = self._job(step.tasks, now)
            elif isinstance(step, Calls):
                now = yield from self._map(deque(step.calls), thread, now)
            elif step.holds_gil:
                while now < self.gil_free_from:
                    now = self.gil_free_from + SIGNAL + self.wake
                    yield now
                now = self.gil_free_from = now + step.microseconds
            else:
                now += step.microseconds
        return now

    def _invite(self, threads, now):
        """When the caller goes on, and when each of the threads arrives."""
        arrivals, wakers, n_asleep = [], [now], 0
        for position, thread in enumerate(threads):
            if now - thread.idle_from < IDLE_MICROSECONDS or thread.is_waiting:
                arrivals.append(max(now, thread.idle_from) + (3 + position) * CACHE_MISS)
            else:
                waker, turn = divmod(n_asleep, WAKE_FANOUT)
                wakers.append(wakers[waker] + turn * SIGNAL + self.wake)
                arrivals.append(wakers[-1])
                n_asleep += 1
        return now + min(n_asleep, WAKE_FANOUT) * SIGNAL, arrivals

    def _job(self, tasks, now):
        n_ranges = min(len(tasks), len(self.threads))
        bounds = [len(tasks) * number // n_ranges for number in range(n_ranges + 1)]
        ranges = [deque(tasks[start:stop]) for start, stop in itertools.pairwise(bounds)]
        free = [t for t in self.threads if not t.is_calling and not self._has_dozed_off(t, now)]
        free = sorted(free, key=lambda thread: max(thread.idle_from, now))[: n_ranges - 1]
        now, arrivals = self._invite(free, now + (2 + len(free) / 4) * CACHE_MISS)
        ready = sorted((at, number, number) for number, at in enumerate([now, *arrivals]))
        ends = {}
        for _ in tasks:
            at, number, source = ready[0]
            while not ranges[source]:
                at, source = at + CACHE_MISS, (source + 1) % n_ranges
            ends[number] = at + ranges[source].popleft()
            heapq.heapreplace(ready, (ends[number], number, source))
        for number, (thread, arrival) in enumerate(zip(free, arrivals, strict=True), 1):
            thread.idle_from = ends.get(
                number, max(thread.idle_from, min(arrival, now + self.wake))
            )
        # The first thread to run out of tasks looks through all the ranges, and closes the job.
        end = max(*ends.values(), min(ends.values()) + len(free) * CACHE_MISS) + 2 * CACHE_MISS
        return end + self.wake * (end - ends.get(0, now) > CALLER_MICROSECONDS)

    def _has_dozed_off(self, thread, now):
        return thread.is_waiting and now - thread.idle_from > CALLER_MICROSECONDS

    def _map(self, calls, caller, now):
        free = [thread for thread in self.threads if not (thread.is_calling or thread.is_waiting)]
        free, running, ends = free[: max(len(calls) - 1, 0)], set(), []

        def take_calls(thread, now):
            running.add(thread)
            while calls:
                now = yield from self._run(calls.popleft(), thread, now)
                yield now
            running.remove(thread)
            thread.is_calling, thread.idle_from = False, now
            ends.append(now)
            return now

        now, arrivals = self._invite(free, now)
        for thread, arrival in zip(free, arrivals, strict=True):
            thread.is_calling = True
            self._resume(take_calls(thread, arrival), arrival)
        now = yield from take_calls(caller, now)
        caller.is_waiting = True
        while running:
            yield self.queue[0][0] + CACHE_MISS
        now = max(*ends, caller.idle_from)
        now += self.wake * self._has_dozed_off(caller, now)
        caller.is_calling, caller.is_waiting = True, False
        return now
