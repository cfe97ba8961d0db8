"""Collective operations among the workers of one fit, with MPI's names.

Every worker runs the same code on its own rows, and so makes the same calls in the same order.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")


class Communicator:
    """This one has a single worker. A subclass only needs `rank`, `size` and `exchange`."""

    rank = 0
    size = 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        """Send each message to the worker of that rank, and return a copy of each source's."""
        raise NotImplementedError

    def all_reduce(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Give every worker the combination of all their values, by recursive doubling."""
        if self.size == 1:
            return value
        n_paired = 1 << (self.size.bit_length() - 1)
        if self.rank >= n_paired:  # beyond a power of two, a lower rank acts for this one
            proxy = self.rank - n_paired
            return self.exchange({proxy: value}, [proxy])[0]
        extra = [self.rank + n_paired] if self.rank + n_paired < self.size else []
        if extra:
            value = combine(value, self.exchange({}, extra)[0])
        for step in range(n_paired.bit_length() - 1):
            partner = self.rank ^ (1 << step)
            (other,) = self.exchange({partner: value}, [partner])
            value = combine(value, other) if self.rank < partner else combine(other, value)
        if extra:
            self.exchange({extra[0]: value}, [])
        return value

    def all_gather(self, value: Value) -> list[Value]:
        """Every worker's value, by rank."""
        by_rank = self.all_reduce({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.size)]

    def sum(self, counts: Any) -> Any:
        """The sum of whole numbers, or of arrays of them."""
        return self.all_reduce(counts, operator.add)

    def max(self, values: Any) -> Any:
        return self.all_reduce(values, np.maximum)

    def any(self, flags: Any) -> Any:
        return self.all_reduce(flags, np.logical_or)

    def bounds(self, values: np.ndarray) -> tuple[float, float]:
        """The least and the greatest of all workers' values."""
        own = [-float(values.min()), float(values.max())] if values.size else [-np.inf, -np.inf]
        negated_low, high = self.max(own)
        return -float(negated_low), float(high)

    def all_to_all(self, messages: Sequence[Value]) -> list[Value]:
        """Send each worker its message, and return those that came for this one, by rank."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        outgoing = {rank: messages[rank] for rank in others}
        received = self.exchange(outgoing, others) if others else []
        return [*received[: self.rank], messages[self.rank], *received[self.rank :]]

    def reduce_scatter(self, blocks: Sequence[np.ndarray]) -> None:
        """Add to this worker's block, in place, the block of its rank from each of the others."""
        own = blocks[self.rank]
        for rank, block in enumerate(self.all_to_all(blocks)):
            if rank != self.rank:
                own += block


LOCAL = Communicator()
