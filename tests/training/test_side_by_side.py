"""Folds and trials that run side by side give the model that one thread does."""

import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import losses

from stagewise import GradientBoostingRegressor
from stagewise.algorithms.gradient import GradientBoosting
from stagewise.backends.cpu.backend import CpuBackend
from stagewise.training import fold_ensemble, trials

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(0, 0.3, len(X))


def fit(n_jobs, **parameters):
    parameters = {"learning_rate": 0.3, "n_models": 2, "random_state": 0} | parameters
    return GradientBoostingRegressor(n_jobs=n_jobs, **parameters).fit(X, Y)


@pytest.fixture
def tried(monkeypatch):
    """The configurations of all trials, where any number may run at once on several threads."""
    configs, prepare = [], trials.Trials._prepare

    def note(self, config, *arguments):
        configs.append(config)
        return prepare(self, config, *arguments)

    monkeypatch.setattr(trials.Trials, "_prepare", note)
    monkeypatch.setattr(CpuBackend, "n_boosters_to_fill", lambda self, _: 99 * (self.pool.size > 1))
    return configs


def test_trials_that_run_ahead_change_nothing_even_if_they_fail(tried, monkeypatch):
    alone, needed = fit(1), tried.copy()
    tried.clear()
    assert_array_equal(fit(3).predict(X), alone.predict(X))
    assert len(tried) > len(needed) and all(tried.count(config) == 1 for config in needed)

    prepare = trials.Trials._prepare

    def fail_unless_needed(self, config, *arguments):
        if config not in needed:
            raise ValueError("this trial fails")
        return prepare(self, config, *arguments)

    monkeypatch.setattr(trials.Trials, "_prepare", fail_unless_needed)
    assert_array_equal(fit(3).predict(X), alone.predict(X))
    needed.pop()
    with pytest.raises(ValueError, match="this trial fails"):
        fit(3)


def test_an_interrupt_ends_the_other_trials(tried, monkeypatch):
    fit_model, has_begun, n_rounds = trials.fit_model, threading.Event(), []

    def interrupt_or_wait(algorithm, start, schedule):
        if threading.current_thread() is threading.main_thread():
            assert has_begun.wait(60)
            raise KeyboardInterrupt
        has_begun.set()
        while not schedule.observer.is_cancelled:
            time.sleep(0.001)
        n_rounds.append((model := fit_model(algorithm, start, schedule)).n_rounds)
        return model

    monkeypatch.setattr(trials, "fit_model", interrupt_or_wait)
    with pytest.raises(KeyboardInterrupt):
        fit(2)
    assert n_rounds == [1]


def test_folds_advance_on_several_threads(monkeypatch):
    alone, barrier = fit(1, n_estimators=1), threading.Barrier(2, timeout=60)
    next_stage = GradientBoosting.next_stage

    def meet_first(self, key):
        barrier.wait()
        return next_stage(self, key)

    monkeypatch.setattr(GradientBoosting, "next_stage", meet_first)
    assert_array_equal(fit(2, n_estimators=1).predict(X), alone.predict(X))


@pytest.mark.parametrize(("delay", "n_side_by_side"), [(5.0, 2), (-0.5, 8)])
def test_folds_advance_in_the_way_that_proves_quicker(monkeypatch, delay, n_side_by_side):
    clock, delays, run = itertools.count(), [], CpuBackend.map

    def delayed(self, *arguments):
        delays.append(delay)
        return run(self, *arguments)

    monkeypatch.setattr(CpuBackend, "map", delayed)
    timer = SimpleNamespace(perf_counter=lambda: next(clock) + sum(delays))
    monkeypatch.setattr(fold_ensemble, "time", timer)
    fit(2, n_estimators=10)
    assert len(delays) == n_side_by_side


def test_a_users_loss_is_called_from_one_thread(tried):
    threads = set()

    class Watched(losses.PseudoHuber):
        def gradient(self, y, scores):
            threads.add(threading.get_ident())
            return super().gradient(y, scores)

    fit(3, loss=Watched(), n_estimators=5, learning_rate="auto", derived_features=[])
    assert threads == {threading.get_ident()}
