"""Workers that are threads and pass each other pickles."""

import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

from stagewise.runtime.communicator import Communicator


class Abandoned(Exception):
    pass


class ThreadCommunicator(Communicator):
    def __init__(self, rank, size, queues):
        self.rank, self.size, self.queues, self.n_exchanges = rank, size, queues, 0

    def exchange(self, outgoing, sources):
        self.n_exchanges += 1
        for rank, message in outgoing.items():
            self.queues[self.rank, rank].put(pickle.dumps(message))
        received = [self.queues[rank, self.rank].get(timeout=120) for rank in sources]
        if None in received:
            raise Abandoned
        return list(map(pickle.loads, received))


def run_workers(size, work):
    """Each worker's `work(comm)`. One that ends posts None, so that no other waits for it."""
    queues = {(a, b): queue.SimpleQueue() for a in range(size) for b in range(size)}

    def worker(rank):
        try:
            return work(ThreadCommunicator(rank, size, queues))
        finally:
            for other in range(size):
                queues[rank, other].put(None)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(worker, rank) for rank in range(size)]
    futures_by_blame = sorted(futures, key=lambda f: isinstance(f.exception(), Abandoned))
    for future in futures_by_blame:
        future.result()
    return [future.result() for future in futures]
