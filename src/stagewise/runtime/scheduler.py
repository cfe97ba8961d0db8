"""How the pool's threads share jobs, in compiled code.

A caller posts its job in a free slot and starts on the tasks itself. Idle threads watch the slots
and join in. Tasks are claimed one at a time, so a thread that is late, descheduled or lost to a
`fork` is not waited for. A caller that finds no free slot runs its tasks alone.
"""

import numpy as np

from stagewise.runtime.compiling import kernel, subroutine
from stagewise.runtime.instructions import (
    atomic_add,
    atomic_and,
    atomic_read,
    atomic_replace,
    atomic_swap,
)
from stagewise.runtime.jobs import (
    PAUSES_PER_MICROSECOND,
    call_task,
    pause,
    task_address,
    wait,
    wake,
)
from stagewise.runtime.threads import MAX_THREADS, ThreadPool

N_SLOTS = 16
WAKE_FANOUT = 4  # sleepers that one thread wakes; each of them wakes as many more
# How long threads spin before they sleep. An idle thread spins through the Python between two
# kernels; any longer, and on a busy core it would be descheduled in the middle of its next task.
# A caller spins for as long as a typical task takes.
IDLE_MICROSECONDS, CALLER_MICROSECONDS = 50, 200
_IDLE_PAUSES = IDLE_MICROSECONDS * PAUSES_PER_MICROSECOND
_MOST_JOBS = 100
_CALLER_PAUSES = CALLER_MICROSECONDS * PAUSES_PER_MICROSECOND

# The control block's rows are wider than a cache line. There is one for each slot, one for
# requests, one for each background thread, and one for each range of each slot's tasks.
_REQUESTS = N_SLOTS
FIRST_THREAD = _REQUESTS + 1
_FIRST_RANGE = FIRST_THREAD + MAX_THREADS
CONTROL_SHAPE = _FIRST_RANGE + N_SLOTS * MAX_THREADS, 16
# A row's columns. Only threads below _LIMIT may answer a slot or a request.
_STATE, _LIMIT, LOCK, _TASK, _ARGUMENTS, _N_RANGES, _FAILED, _TAKEN = range(8)
_NEXT_TASK, _LAST_TASK = 1, 2
# A slot's state is these flags plus the number of threads that have joined.
_OPEN, _CALLER_ASLEEP = 1 << 20, 1 << 21
_AWAKE, _ASLEEP = 0, 1  # a thread's state


@subroutine
def _schedule(n_tasks: int, n_threads: int, pool: ThreadPool, task: int, arguments: int) -> None:
    control, slot, failed = pool.control, _take_slot(pool.control), 0
    if slot < N_SLOTS:
        job = control[slot]
        job[_TASK], job[_ARGUMENTS], job[_N_RANGES], job[_FAILED] = task, arguments, n_threads, 0
        # With several callers, the first few threads may be busy.
        job[_LIMIT] = n_threads if pool.n_callers == 1 else pool.size
        # Each thread starts on its own range of tasks, whose rows are likely still in its cache.
        for number in range(n_threads):
            tasks = control[_range_row(slot, number)]
            tasks[_STATE], tasks[_NEXT_TASK] = number == 0, n_tasks * number // n_threads
            tasks[_LAST_TASK] = n_tasks * (number + 1) // n_threads - 1
        atomic_add(job, _STATE, _OPEN)
        _wake_some(control, job[_LIMIT])
        _claim_tasks(control, slot, 0)
        _await_threads(job)
        failed = job[_FAILED]
        atomic_swap(job, _TAKEN, 0)
    else:
        for index in range(n_tasks):
            failed |= call_task(task, arguments, index, 0)
    if failed:
        raise RuntimeError("a task failed")


_address_of_schedule = task_address(_schedule)


@kernel
def scheduler_address(pool: ThreadPool) -> int:
    return _address_of_schedule((pool, np.int64(0), np.int64(0)))


@subroutine
def _take_slot(control: np.ndarray) -> int:
    for slot in range(N_SLOTS):
        job = control[slot]
        if not atomic_read(job, _TAKEN) and atomic_replace(job, _TAKEN, 0, 1):
            return slot
    return N_SLOTS


@subroutine
def _range_row(slot: int, number: int) -> int:
    return _FIRST_RANGE + slot * MAX_THREADS + number


@subroutine
def _claim_tasks(control: np.ndarray, slot: int, own: int) -> None:
    """Run the tasks of one range, and then those left in the others. Close the job at the end."""
    job = control[slot]
    task, arguments, n_ranges = job[_TASK], job[_ARGUMENTS], job[_N_RANGES]
    for step in range(n_ranges):
        tasks = control[_range_row(slot, (own + step) % n_ranges)]
        while atomic_read(tasks, _NEXT_TASK) <= tasks[_LAST_TASK]:
            index = atomic_add(tasks, _NEXT_TASK, 1)
            if index <= tasks[_LAST_TASK] and call_task(task, arguments, index, own):
                atomic_swap(job, _FAILED, 1)
        if not atomic_read(job, _STATE) & _OPEN:
            return
    atomic_and(job, _STATE, ~_OPEN)


@subroutine
def _await_threads(job: np.ndarray) -> None:
    """The last thread to leave wakes the caller. A timed sleep would take 1 to 15 ms on Windows."""
    state, pauses = atomic_read(job, _STATE), 0
    while state:
        pause()
        pauses += 1
        if pauses > _CALLER_PAUSES and atomic_replace(job, _STATE, state, state + _CALLER_ASLEEP):
            wait(job[LOCK])
        state = atomic_read(job, _STATE)


@subroutine
def _join_a_job(control: np.ndarray, thread: int) -> bool:
    for step in range(N_SLOTS):
        slot = (thread + step) % N_SLOTS
        job = control[slot]
        n_joined = atomic_read(job, _STATE) ^ _OPEN  # huge unless it is open
        if n_joined < _OPEN and n_joined < job[_N_RANGES] - 1 and thread < job[_LIMIT]:
            if atomic_add(job, _STATE, 1) & _OPEN:
                _take_a_range(control, slot, thread)
            is_last = atomic_add(job, _STATE, -1) == _CALLER_ASLEEP + 1
            if is_last and atomic_replace(job, _STATE, _CALLER_ASLEEP, 0):
                wake(job[LOCK])
            return True
    return False


@subroutine
def _take_a_range(control: np.ndarray, slot: int, thread: int) -> None:
    """A range's number is what the tasks see as `thread`, so it has one owner."""
    n_ranges = control[slot, _N_RANGES]
    for step in range(n_ranges):
        number = (thread + step) % n_ranges
        if atomic_replace(control, (_range_row(slot, number), _STATE), 0, 1):
            _claim_tasks(control, slot, number)
            return


@subroutine
def _wake_some(control: np.ndarray, limit: int) -> None:
    n_woken = 0
    for thread in range(1, limit):
        own = control[FIRST_THREAD + thread]
        if atomic_read(own, _STATE) == _ASLEEP and atomic_replace(own, _STATE, _ASLEEP, _AWAKE):
            own[_LIMIT] = limit
            wake(own[LOCK])
            n_woken += 1
            if n_woken == WAKE_FANOUT:
                return


@subroutine
def _open_requests(control: np.ndarray, thread: int) -> int:
    count = atomic_read(control, (_REQUESTS, _STATE))
    return count if thread < control[_REQUESTS, _LIMIT] else 0


@subroutine
def _has_work(control: np.ndarray, thread: int) -> bool:
    has_work = _open_requests(control, thread) > 0
    for slot in range(N_SLOTS):
        has_work |= atomic_read(control, (slot, _STATE)) & _OPEN != 0
    return has_work


@kernel
def request_threads(control: np.ndarray, count: int, limit: int) -> None:
    """Make `count` of the background threads below `limit` return from `serve`."""
    control[_REQUESTS, _LIMIT] = limit
    atomic_add(control, (_REQUESTS, _STATE), count)
    _wake_some(control, limit)


@kernel
def serve(control: np.ndarray, thread: int, is_busy: np.ndarray) -> None:
    """Work on jobs until Python requests the thread. For thread 0, which compiles it, return.

    The flag is lowered here, so that the thread which waits for it finds the GIL free.
    """
    atomic_swap(is_busy, 0, 0)
    own, pauses = control[FIRST_THREAD + thread], 0
    while thread:
        count = _open_requests(control, thread)
        if count and atomic_replace(control, (_REQUESTS, _STATE), count, count - 1):
            return
        pauses = 0 if _join_a_job(control, thread) else pauses + 1
        pause()
        if pauses > _IDLE_PAUSES:
            atomic_swap(own, _STATE, _ASLEEP)
            if not (
                _open_requests(control, thread) and atomic_replace(own, _STATE, _ASLEEP, _AWAKE)
            ):
                wait(own[LOCK])
                if _has_work(control, thread):  # or late threads would wake each other for ever
                    _wake_some(control, own[_LIMIT])
            pauses = 0


@kernel
def serve_while_busy(control: np.ndarray, are_busy: np.ndarray) -> bool:
    """Work on jobs until all the flags are down, or there has been none for a while.

    Return True to be called again, once Python has had the chance to notice Ctrl-C.
    """
    pauses = n_jobs = 0
    for flag in range(len(are_busy)):
        while atomic_read(are_busy, flag) and pauses < _CALLER_PAUSES and n_jobs < _MOST_JOBS:
            has_joined = _join_a_job(control, 0)
            pauses, n_jobs = 0 if has_joined else pauses + 1, n_jobs + has_joined
            pause()
    return n_jobs == _MOST_JOBS
