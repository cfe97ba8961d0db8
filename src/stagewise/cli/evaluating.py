"""`stagewise evaluate`."""

from pathlib import Path

from stagewise.cli.printing import echo_table
from stagewise.cli.roles import OFFSETS, Roles
from stagewise.cli.saved import check_offset, is_ranker, load_model, open_table, read_labelled
from stagewise.io.files import TableFile


def evaluate_table(model_path: Path, file: TableFile, *, given: Roles, threads: int | None) -> None:
    model = load_model(model_path, threads)
    roles = given.or_remembered(model.metadata_, "target", "weight", "query", *OFFSETS)
    check_offset(model, roles)
    if is_ranker(model) != ("query" in roles.columns):
        raise ValueError("a ranker needs --query, and no other model takes it")
    rows = read_labelled(open_table(file, model, roles.names), model, roles).counted()
    weighted = ", weighted" if "weight" in roles.columns else ""
    echo_table(f"On {len(rows.y):,} rows{weighted}", ["model", "constant"], rows.scores(model))
