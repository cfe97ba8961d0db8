"""A fit on the cluster: take the rows in, and start a crew, then another if a worker is lost."""

import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from stagewise.dask.attempt import Attempt
from stagewise.dask.cluster import current_client
from stagewise.dask.following import News, Progress, Run
from stagewise.dask.intake import Intake, open_arguments
from stagewise.dask.member import FitShare, Orders, Outcome
from stagewise.model.fitted import Model
from stagewise.training.progress import progress_bar

_MOST_FRUITLESS_ATTEMPTS = 4  # in a row; an attempt that adds rounds starts the count again

logger = logging.getLogger("stagewise.dask")


class Listener(ExitStack):
    """Shows the leader's rounds, saves its checkpoints, and keeps the furthest model."""

    def __init__(self, verbose: int | None, save: Callable[[Model], None] | None) -> None:
        super().__init__()
        self.furthest: Progress | None = None
        self._verbose, self._save = verbose, save

    def hear(self, news: News) -> None:
        for event in news.events:
            if isinstance(event, Run):
                self.close()
                self._show = self.enter_context(progress_bar(self._verbose, *event))
            else:
                self._show(event)
        self.consider(news.checkpoint)
        if news.checkpoint and self._save:
            self._save(news.checkpoint.model)

    def consider(self, progress: Progress | None) -> None:
        if progress and (self.furthest is None or progress.extent > self.furthest.extent):
            self.furthest = progress


def fit_on_cluster(
    fit: FitShare,
    arguments: Mapping[str, Any],
    has_labels: bool,
    previous: Model | None,
    listener: Listener,
) -> Model:
    """`arguments` are those of the user's `fit` that have rows. `previous` is a warm start's."""
    partitions = open_arguments(arguments, has_labels)
    with current_client() as client, listener, Intake(client, arguments) as intake:
        intake.start(partitions, has_labels)
        n_fruitless = 0
        while True:
            resumed = listener.furthest
            start = (resumed.model, resumed.first_history) if resumed else (previous, None)
            with Attempt(intake, Orders(fit, *start)) as attempt:
                outcomes = attempt.run(listener.hear)
            for outcome in outcomes:
                if outcome.interruption is None:
                    return _finish(outcome, len(attempt.portions))
                listener.consider(outcome.progress)
            cause = _cause(attempt.lost, outcomes)
            n_fruitless = n_fruitless + 1 if listener.furthest is resumed else 0
            if n_fruitless == _MOST_FRUITLESS_ATTEMPTS:
                raise RuntimeError(f"The fit was interrupted {n_fruitless} times in a row. {cause}")
            n_kept = listener.furthest.model.n_rounds if listener.furthest else 0
            logger.warning("%s Resuming the fit after %d rounds.", cause, n_kept)


def _cause(lost: set[str], outcomes: list[Outcome]) -> str:
    if lost:
        return f"Lost the worker at {', '.join(sorted(lost))}; its log may say why."
    causes = {outcome.interruption or "" for outcome in outcomes}
    return " ".join(sorted(causes)) or "A worker was restarted."


def _finish(outcome: Outcome, n_workers: int) -> Model:
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=8)
    before, in_all = outcome.traffic_before_rounds, outcome.traffic
    logger.info(
        "One of %(workers)d workers sent %(bytes_before)d bytes in %(exchanges_before)d exchanges, "
        "then %(bytes)d in %(exchanges)d over %(rounds)d rounds.",
        {
            "workers": n_workers,
            "bytes_before": before.n_bytes_sent,
            "exchanges_before": before.n_exchanges,
            "bytes": in_all.n_bytes_sent - before.n_bytes_sent,
            "exchanges": in_all.n_exchanges - before.n_exchanges,
            "rounds": outcome.n_rounds,
        },
    )
    assert outcome.progress is not None
    model, history = outcome.progress.model, outcome.progress.first_history
    return model if history is None else replace(model, history=history)
