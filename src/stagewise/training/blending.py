"""A weighted average of models that differ in their configurations, as one forest.

The weights come from greedy ensemble selection (Caruana et al. 2004) on the validation rows.
"""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.backends.protocol import Array, Part
from stagewise.model.fitted import Model
from stagewise.model.trees import assemble, take_apart
from stagewise.runtime.forking import cached_property
from stagewise.training.configuration import Configuration
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.held_out import blended
from stagewise.training.portfolio import PARAMETERS, candidates
from stagewise.training.progress import progress_bar
from stagewise.training.rounds import Schedule
from stagewise.training.runs import Runs

_FITS_FOR_THE_BLEND = 6  # features are tried only while there is time for so many more
_TIME_FOR_INTERVALS = 0.05
_N_PICKS = 12
_N_RECENT = 10  # members that may join those of the last blend; more would slow each selection


class _Member(NamedTuple):
    changes: dict[str, Any]  # to the first configuration
    model: Model
    scores: Array  # of all the boosters' validation rows
    scoring_seconds: float


def fit_blend(runs: Runs, start: Model) -> Model:
    """Fit the members that the configuration lists, each with its own rounds and weight."""
    if start.n_rounds:
        raise ValueError("warm_start cannot add a blend to earlier rounds. Set blend=None.")
    models = []
    for member in runs.config.blend:
        changes = {name: value for name, value in member.items() if name in PARAMETERS}
        own = replace(runs, config=replace(runs.config, blend=(), **changes))
        models.append(own.run(start, member["n_estimators"], False))
    return _average(models, runs.config)


class BlendSearch:
    """Fits one configuration after another until the deadline, and keeps the best blend."""

    def __init__(self, runs: Runs, start: Model) -> None:
        self.runs, self.start = runs, start
        self.members: list[_Member] = []
        self.picks = Counter([0])
        seconds_left = runs.problem.deadline - time.monotonic()
        self._end = runs.problem.deadline
        if runs.problem.is_regression:
            self._end -= _TIME_FOR_INTERVALS * seconds_left

    def run(self, tunable: Collection[str]) -> Model:
        runs, started = self.runs, time.monotonic()
        validated = runs.stop_early(self.start, None)
        if not self._has_time(time.monotonic() - started):
            return validated
        seconds, schedule = time.monotonic() - started, runs.schedule_for(self.start, 1, None)
        if schedule.observer.has_stopped:
            return runs.refit(validated) if runs.needs_refit else validated
        if "derived_features" in tunable:
            validated = self._try_features(validated, seconds)
        self._add({}, self.runs, validated)
        if schedule.checkpoint:
            schedule.checkpoint(self._blend())
        with progress_bar(schedule.verbose, 1, None, "configurations") as show:
            for changes in candidates(runs.config, runs.problem.seed):
                if not self._has_time(seconds / 2):
                    break
                self._try({name: value for name, value in changes.items() if name in tunable})
                earlier, (self.picks, loss) = self.picks, self._select()
                show({"validation_loss": loss})
                if schedule.checkpoint and self.picks != earlier:
                    schedule.checkpoint(self._blend())
        return self._blend()

    def _has_time(self, seconds: float) -> bool:
        return time.monotonic() + seconds < self._deadline()

    def _deadline(self) -> float:
        """Joining the members, and preparing to predict, take about as long as scoring them did."""
        picked = (member for number, member in enumerate(self.members) if number in self.picks)
        return self._end - sum(member.scoring_seconds for member in picked)

    def _try_features(self, best: Model, seconds: float) -> Model:
        """Give the kinds that quick trials refused a whole fit, which measures them better."""
        if not self._has_time(_FITS_FOR_THE_BLEND * seconds):  # screening takes time too
            return best
        for kinds in self.runs.problem.features.worth_trying(is_small=False):
            earlier = self.runs.config.derived_features
            if not self._has_time(_FITS_FOR_THE_BLEND * seconds):
                break
            runs = self._quiet_runs(derived_features=tuple(dict.fromkeys((*earlier, *kinds))))
            start = runs.blank_like(self.start)
            if start.derived.n_features == self.start.derived.n_features:
                continue
            model = runs.stop_early(start, None)
            if _validation_loss(model) < _validation_loss(best):
                best, self.start, self.runs = model, start, replace(self.runs, config=runs.config)
        return best

    def _try(self, changes: dict[str, Any]) -> None:
        """A run that time cuts short still counts, with the rounds that it has."""
        if any(changes == member.changes for member in self.members):
            return
        runs = self._quiet_runs(**changes)
        self._add(changes, runs, runs.stop_early(self.start, None))

    def _quiet_runs(self, **changes: Any) -> Runs:
        now, deadline = time.monotonic(), self._deadline()
        # Its refit, or its scores, need time too.
        early_deadline = now + (deadline - now) * (0.4 if self.runs.needs_refit else 0.7)

        def schedule_for(start: Model, n_rounds: int, patience: int | None) -> Schedule:
            return Schedule(n_rounds, patience, deadline=early_deadline if patience else deadline)

        config = replace(self.runs.config, **changes)
        return replace(self.runs, config=config, schedule_for=schedule_for)

    def _add(self, changes: dict[str, Any], runs: Runs, validated: Model) -> None:
        boosters, started = [booster for booster, _ in self._scorers], time.monotonic()
        FoldEnsemble(boosters).start(validated)
        seconds = time.monotonic() - started
        scores = [booster.scores[:, part.rows].copy() for booster, part in self._scorers]
        model = runs.refit(validated) if runs.needs_refit else validated
        self.members.append(_Member(changes, model, np.hstack(scores), seconds))

    def _select(self) -> tuple[Counter[int], float]:
        """How often each member is picked, when each pick is the one that most lowers the loss."""
        numbers = sorted({*self.picks, *range(len(self.members))[-_N_RECENT:]})
        picks, losses, total = [], [], np.zeros_like(self.members[0].scores)
        for count in range(1, _N_PICKS + 1):
            loss, pick = min(
                (self._loss((total + self.members[n].scores) / count), n) for n in numbers
            )
            total += self.members[pick].scores
            picks.append(pick)
            losses.append(loss)
        return Counter(picks[: np.argmin(losses) + 1]), min(losses)

    def _loss(self, scores: Array) -> float:
        losses = []
        for booster, part in self._scorers:
            n_rows = part.rows.stop - part.rows.start
            booster.scores[:, part.rows], scores = scores[:, :n_rows], scores[:, n_rows:]
            losses.append(booster.loss.evaluate()["validation_loss"])
        return sum(losses) / len(losses)

    def _blend(self) -> Model:
        if (picks := self.picks).keys() == {0}:
            return self.members[0].model
        members = [self.members[number] for number in picks]
        blend = tuple(
            member.changes
            | {"n_estimators": member.model.n_rounds, "weight": count / picks.total()}
            for member, count in zip(members, picks.values(), strict=True)
        )
        return _average(
            [member.model for member in members], replace(self.runs.config, blend=blend)
        )

    @cached_property
    def _scorers(self) -> list[tuple[GradientBoosting, Part]]:
        """Boosters that fit nothing. They give the scores and losses of their validation rows."""
        problem, config = self.runs.problem, self.runs.config
        boosters = problem.boosters(config, self.start, problem.held_out(config, stops_early=True))
        return [(booster, part) for booster in boosters if (part := booster.data.validation)]


def _validation_loss(model: Model) -> float:
    return float(model.history["validation_loss"][model.n_rounds - 1])


def _average(models: Sequence[Model], config: Configuration) -> Model:
    """The members' rounds are interleaved, so that any start of the model is a blend too."""
    weights = np.array([member["weight"] for member in config.blend], float)
    weights /= weights.sum()
    first, counts = models[0], [model.n_rounds for model in models]
    per_round = first.forest.trees_per_round
    trees = []
    for model, weight in zip(models, weights, strict=True):
        for tree in take_apart(model.forest):
            tree.nodes["gain"] *= weight
            trees.append(replace(tree, values=tree.values * weight))
    progress = np.concatenate([np.arange(count) / count for count in counts])
    order = np.argsort(progress, kind="stable")
    trees = [trees[number * per_round + at] for number in order for at in range(per_round)]

    owners = np.repeat(np.arange(len(models)), counts)[order]
    latest = [np.maximum((owners == n).cumsum() - 1, 0) for n in range(len(models))]
    history = {
        name: weights @ [m.history[name][rounds] for m, rounds in zip(models, latest, strict=True)]
        for name in first.history
        if all(name in model.history for model in models)
    }
    forest = assemble(trees, first.forest.baseline, per_round)
    chosen = asdict(config) | {"early_stopping": False}
    held_out = blended(models, weights)
    return replace(first, forest=forest, history=history, chosen=chosen, held_out=held_out)
