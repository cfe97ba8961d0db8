"""The table that `fit --validation` names, read as the training table was."""

from collections.abc import Sequence

from stagewise.cli.labelled import LabelledTable
from stagewise.cli.printing import echo
from stagewise.cli.roles import SPLITS, Roles
from stagewise.cli.saved import read_features
from stagewise.cli.scored import WantedTargets, with_targets
from stagewise.io.conventions import Conventions
from stagewise.io.fields import Field
from stagewise.io.files import TableFile
from stagewise.io.table import read_file


def read_validation_rows(
    file: TableFile,
    features: Sequence[Field],
    targets: WantedTargets,
    roles: Roles,
    conventions: Conventions,
) -> LabelledTable:
    """`features` and `conventions` are the training table's."""
    wanted = {
        column.name: (
            parsed.kind,
            parsed.values.distinct().to_pylist() if parsed.kind == "category" else None,
        )
        for column, parsed in features
    }
    roles = Roles(roles.targets, {r: name for r, name in roles.columns.items() if r not in SPLITS})
    table = read_file(file, [*wanted, *roles.names], trusted=True)
    echo(f"Read {len(table.columns[0].rows):,} validation rows from {file.path}.")
    for note in table.notes:
        echo(note)
    try:
        X, fields = read_features(table, wanted, roles, conventions)
        return with_targets(table, X, fields, targets, conventions).counted()
    except ValueError as error:
        raise ValueError(f"in the validation table: {error}") from error
