"""Where the search starts differently for censored times and for several labels."""

from typing import Any

from stagewise.data.target_forms import TargetForm, events_and_times
from stagewise.training.problem import Problem


def guess_for_form(problem: Problem) -> dict[str, Any]:
    training = problem.training
    if training.form is TargetForm.PLAIN:
        return {}
    if training.form is TargetForm.LABELS:
        return {"l2_regularization": 0.2, "clip_targets": False}  # as for two classes
    # Times are noisy, and it is the events among them that pay for leaves.
    n_events = problem.backend.count(events_and_times(training.y)[0])
    return {
        "max_leaf_nodes": min(max(n_events // 200, 6), 32),
        "min_samples_leaf": min(max(training.n_rows // 20, 1), 15),
        "l2_regularization": 3.0,
        "clip_targets": False,
    }
