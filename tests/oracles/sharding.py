"""A crew whose members are threads, which pass each other pickles."""

import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

from stagewise.runtime.communicator import Communicator


class Abandoned(Exception):
    pass


class ThreadCrew(Communicator):
    def __init__(self, rank, size, boxes):
        self.rank, self.size, self.boxes, self.n_trades = rank, size, boxes, 0

    def exchange(self, outgoing, sources):
        self.n_trades += 1
        for rank, message in outgoing.items():
            self.boxes[self.rank, rank].put(pickle.dumps(message))
        letters = [self.boxes[rank, self.rank].get(timeout=120) for rank in sources]
        if None in letters:
            raise Abandoned
        return list(map(pickle.loads, letters))


def run_crew(size, work):
    """Each member's `work(crew)`. One that ends leaves word, so that nobody waits for it."""
    boxes = {(a, b): queue.SimpleQueue() for a in range(size) for b in range(size)}

    def member(rank):
        try:
            return work(ThreadCrew(rank, size, boxes))
        finally:
            for other in range(size):
                boxes[rank, other].put(None)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(member, rank) for rank in range(size)]
    futures_by_blame = sorted(futures, key=lambda f: isinstance(f.exception(), Abandoned))
    for future in futures_by_blame:
        future.result()
    return [future.result() for future in futures]
