"""Sending a value for each row to a chosen worker, and getting an answer back."""

import numpy as np

from stagewise.runtime.communicator import Communicator


class Route:
    """Rows lie along the first axis of what is sent, and of what is answered."""

    def __init__(self, destinations: np.ndarray, comm: Communicator) -> None:
        self._comm = comm
        self._rows_by_rank = [np.flatnonzero(destinations == rank) for rank in range(comm.size)]
        self._arrivals = np.cumsum(comm.all_to_all(list(map(len, self._rows_by_rank))))

    def send(self, values: np.ndarray) -> np.ndarray:
        """Return the values that were sent to this worker."""
        if self._comm.size == 1:
            return values
        return np.concatenate(self._comm.all_to_all([values[rows] for rows in self._rows_by_rank]))

    def answer(self, answers: np.ndarray) -> np.ndarray:
        """Return the answers to this worker's own rows."""
        if self._comm.size == 1:
            return answers
        received = np.concatenate(self._comm.all_to_all(np.split(answers, self._arrivals[:-1])))
        ordered = np.empty_like(received)
        ordered[np.concatenate(self._rows_by_rank)] = received
        return ordered
