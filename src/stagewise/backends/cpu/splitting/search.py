"""One search: plan it, run its tasks, record the winners."""

import math

import numpy as np

from stagewise.backends.cpu.partition import Rows
from stagewise.backends.cpu.splitting.histograms import total_units
from stagewise.backends.cpu.splitting.lists import new_lists, search_lists
from stagewise.backends.cpu.splitting.planning import new_plan, plan_search, record_best_splits
from stagewise.backends.cpu.splitting.scan import new_scan
from stagewise.backends.cpu.splitting.tiles import search_tile
from stagewise.backends.draft import Criterion, Draft, TreeSettings
from stagewise.runtime.team import Team

_LARGEST_SCALE = 2.0**120  # statistics are scaled in float32
_LARGEST_L2 = 1e15


class SplitSearch:
    def __init__(self, rows: Rows, settings: TreeSettings, is_weighted: bool, team: Team) -> None:
        table = rows.table
        self.rows, self.settings, self.team = rows, settings, team
        self.scan = new_scan(table, settings, is_weighted, team.size)
        max_leaves = settings.max_leaf_nodes or table.n_rows
        self.plan = new_plan(rows, self.scan, max_leaves, settings.max_features, team.size)
        self.lists = new_lists(table, self.scan, team) if len(table.listed) else None
        self.units = total_units(len(rows.statistics), settings.criterion.counts_classes)

    def rescale(self) -> None:
        """Choose this tree's integer units from the sizes of the rows' statistics."""
        residuals, weights = self.rows.mass.sum(axis=0).tolist()
        if not math.isfinite(residuals + weights):
            raise ValueError("The fit diverged: its gradients are not finite. Lower learning_rate.")
        channels, criterion = self.scan.channels, self.settings.criterion
        if not criterion.counts_classes:
            channels.residual_scale = self._scale(residuals)
        if criterion is not Criterion.LEAST_SQUARES:
            channels.weight_scale = self._scale(weights)
        self.scan.l2 = min(self.settings.l2_regularization * channels.weight_scale, _LARGEST_L2)

    def _scale(self, mass: float) -> float:
        return float(np.float32(self.units / max(mass, self.units / _LARGEST_SCALE)))

    def find_splits(self, draft: Draft) -> None:
        plan = self.plan
        n_tasks = plan_search(plan, draft)
        if plan.n_seats:
            search_tile(self.team, n_tasks, plan, draft)
            if self.lists:
                search_lists(self.lists, plan, draft, self.team)
            record_best_splits(plan, draft)
