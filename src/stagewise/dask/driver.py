"""A fit on the cluster: load the partitions, then make attempts until one finishes."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from stagewise.dask.attempt import Attempt
from stagewise.dask.cluster import current_client
from stagewise.dask.loading import PartitionLoader, open_arguments
from stagewise.dask.progress import ProgressUpdate, RunStarted, Snapshot
from stagewise.dask.worker import FitRequest, FitShard, WorkerResult
from stagewise.model.fitted import Model
from stagewise.runtime.user_warnings import warn_user
from stagewise.training.progress import progress_bar

_MAX_FAILED_ATTEMPTS = 4  # in a row; an attempt that adds rounds resets the count

logger = logging.getLogger("stagewise.dask")


class ProgressListener(ExitStack):
    """Shows the progress of rank 0, saves its checkpoints, and keeps the furthest model."""

    def __init__(self, verbose: int | None, save: Callable[[Model], None] | None) -> None:
        super().__init__()
        self.furthest: Snapshot | None = None
        self._verbose, self._save = verbose, save

    def on_update(self, update: ProgressUpdate) -> None:
        for event in update.events:
            if isinstance(event, RunStarted):
                self.close()
                self._show = self.enter_context(progress_bar(self._verbose, *event))
            else:
                self._show(event)
        self.keep_if_further(update.checkpoint)
        if update.checkpoint and self._save:
            self._save(update.checkpoint.model)

    def keep_if_further(self, snapshot: Snapshot | None) -> None:
        if snapshot and (self.furthest is None or snapshot.progress > self.furthest.progress):
            self.furthest = snapshot


def fit_on_cluster(
    fit: FitShard,
    arguments: Mapping[str, Any],
    has_labels: bool,
    previous: Model | None,
    listener: ProgressListener,
) -> Model:
    """`arguments` are those of the user's `fit` that have rows. `previous` is a warm start's."""
    partitions = open_arguments(arguments, has_labels)
    with current_client() as client, listener, closing(PartitionLoader(client, arguments)) as parts:
        parts.start(partitions, has_labels)
        n_failed = 0
        while True:
            resumed = listener.furthest
            start = (resumed.model, resumed.first_history) if resumed else (previous, None)
            with closing(Attempt(parts, FitRequest(fit, *start))) as attempt:
                results = attempt.run(listener.on_update)
            for result in results:
                if result.interruption is None:
                    return _finish(result, len(attempt.assignments))
                listener.keep_if_further(result.snapshot)
            cause = _cause(attempt.lost, results)
            n_failed = n_failed + 1 if listener.furthest is resumed else 0
            if n_failed == _MAX_FAILED_ATTEMPTS:
                raise RuntimeError(f"The fit was interrupted {n_failed} times in a row. {cause}")
            n_kept = listener.furthest.model.n_rounds if listener.furthest else 0
            logger.warning("%s Resuming the fit after %d rounds.", cause, n_kept)


def _cause(lost: set[str], results: list[WorkerResult]) -> str:
    if lost:
        return f"Lost the worker at {', '.join(sorted(lost))}; its log may say why."
    causes = {result.interruption or "" for result in results}
    return " ".join(sorted(causes)) or "A worker was restarted."


def _finish(result: WorkerResult, n_workers: int) -> Model:
    for warning in result.warnings:
        warn_user(warning)
    logger.info(
        "One of %(workers)d workers sent %(bytes_before)d bytes in %(exchanges_before)d exchanges, "
        "then %(bytes)d in %(exchanges)d over %(rounds)d rounds.",
        {"workers": n_workers} | result.traffic,
    )
    assert result.snapshot is not None
    model, history = result.snapshot.model, result.snapshot.first_history
    return model if history is None else replace(model, history=history)
