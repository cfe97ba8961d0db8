"""`stagewise evaluate`."""

from pathlib import Path

from stagewise.cli.printing import echo_table
from stagewise.cli.roles import OFFSETS, Roles
from stagewise.cli.saved import check_offset, open_table
from stagewise.cli.scored import is_ranker, read_labelled
from stagewise.cli.startup import without_pandas
from stagewise.estimators.saved import load_to_predict
from stagewise.io.files import TableFile


def evaluate_table(model_path: Path, file: TableFile, *, given: Roles, threads: int | None) -> None:
    model = load_to_predict(model_path, threads)
    roles = given.or_remembered(model.metadata_, "target", "weight", "query", *OFFSETS)
    check_offset(model, roles)
    if is_ranker(model) != ("query" in roles.columns):
        raise ValueError("a ranker needs --query, and no other model takes it")
    with without_pandas(file):
        rows = read_labelled(open_table(file, model, roles.names), model, roles).counted()
    weighted = ", weighted" if "weight" in roles.columns else ""
    echo_table(f"On {len(rows.y):,} rows{weighted}", ["model", "constant"], rows.scores(model))
