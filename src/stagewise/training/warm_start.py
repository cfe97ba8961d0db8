"""What a warm start keeps of the model that it continues."""

from dataclasses import replace

import numpy as np

from stagewise.model.fitted import Model
from stagewise.model.trees import assemble, take_apart
from stagewise.training.rounds import REFIT_ROUNDS


def moved_to_rows(model: Model, checksum: int, of_targets: int) -> Model:
    """If the rows have changed, forget the validation losses, which no longer compare."""
    # Format 1 has a checksum of the targets alone. That will do to resume a checkpoint, but a
    # fit that had stopped early would learn nothing from a new X.
    has_stopped = any(len(values) > model.n_rounds for values in model.history.values())
    is_resumed = model.rows_checksum == of_targets and not has_stopped
    if not model.n_rounds or model.rows_checksum == checksum or is_resumed:
        return replace(model, rows_checksum=checksum)
    stale = [name for name in model.history if name.startswith("validation_")]
    history = model.history | {name: np.full(len(model.history[name]), np.nan) for name in stale}
    chosen = {name: value for name, value in model.chosen.items() if name != REFIT_ROUNDS}
    return replace(
        model, history=history, chosen=chosen, rows_checksum=checksum, n_inherited=model.n_rounds
    )


def inherited_part(model: Model) -> Model:
    """The model without the rounds that were fitted to the latest rows."""
    forest = model.forest
    trees = take_apart(forest)[: model.n_inherited * forest.trees_per_round]
    return replace(model, forest=assemble(trees, forest.baseline, forest.trees_per_round))
