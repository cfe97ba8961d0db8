"""Sending something of each row to a member of the crew, and getting an answer back."""

import numpy as np

from stagewise.runtime.crew import Crew


class Route:
    """Rows lie along the first axis of what is sent, and of what is answered."""

    def __init__(self, destinations: np.ndarray, crew: Crew) -> None:
        self._crew = crew
        self._bound_for = [np.flatnonzero(destinations == rank) for rank in range(crew.size)]
        self._arrivals = np.cumsum(crew.deal(list(map(len, self._bound_for))))

    def send(self, values: np.ndarray) -> np.ndarray:
        """Return what came for this member."""
        if self._crew.size == 1:
            return values
        return np.concatenate(self._crew.deal([values[rows] for rows in self._bound_for]))

    def answer(self, answers: np.ndarray) -> np.ndarray:
        """Return the answers to this member's own rows."""
        if self._crew.size == 1:
            return answers
        received = np.concatenate(self._crew.deal(np.split(answers, self._arrivals[:-1])))
        ordered = np.empty_like(received)
        ordered[np.concatenate(self._bound_for)] = received
        return ordered
