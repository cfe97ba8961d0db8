"""Balancing partitions across workers, moving as few as possible."""

from collections.abc import Mapping, Sequence

_TOLERATED_LOAD = 1.05  # times the mean; every round waits for the worker with the most


def balance(sizes: Sequence[int], holders: Sequence[str], threads: Mapping[str, int]) -> list[str]:
    """Partitions stay with their holders, except to relieve one that has too much for its threads.

    `threads` has the workers to choose from.
    """
    held: dict[str, list[int]] = {worker: [] for worker in threads}
    rows = dict.fromkeys(threads, 0)

    def load(worker: str, n_more: int = 0) -> float:
        return (rows[worker] + n_more) / threads[worker]

    def assign(number: int, worker: str) -> None:
        held[worker].append(number)
        rows[worker] += sizes[number]

    for number in sorted(range(len(sizes)), key=lambda number: holders[number] not in threads):
        assign(number, holders[number] if holders[number] in threads else min(threads, key=load))
    fair_load = sum(sizes) / sum(threads.values())
    while load(busiest := max(threads, key=load)) > _TOLERATED_LOAD * fair_load:
        idlest = min(threads, key=load)
        peak, number = min(
            (max(load(busiest, -sizes[number]), load(idlest, sizes[number])), number)
            for number in held[busiest]
        )
        if peak >= load(busiest):
            break
        held[busiest].remove(number)
        rows[busiest] -= sizes[number]
        assign(number, idlest)
    placed = {number: worker for worker, numbers in held.items() for number in numbers}
    return [placed[number] for number in range(len(sizes))]
