"""`stagewise evaluate`."""

from pathlib import Path

from stagewise.cli.printing import echo_table
from stagewise.cli.roles import Roles
from stagewise.cli.saved import open_table
from stagewise.cli.scored import read_labelled, roles_to_score
from stagewise.cli.startup import without_pandas
from stagewise.estimators.saved import load_to_predict
from stagewise.io.files import TableFile


def evaluate_table(model_path: Path, file: TableFile, *, given: Roles, threads: int | None) -> None:
    model = load_to_predict(model_path, threads)
    roles = roles_to_score(model, given, "weight")
    with without_pandas(file):
        rows = read_labelled(open_table(file, model, roles.names), model, roles).counted()
    weighted = ", weighted" if "weight" in roles.columns else ""
    echo_table(f"On {len(rows.y):,} rows{weighted}", ["model", "constant"], rows.scores(model))
