"""`stagewise import`."""

from pathlib import Path

from stagewise.cli.printing import echo
from stagewise.cli.roles import Roles
from stagewise.importing import import_model
from stagewise.io.writing import check_destination


def import_file(source: Path, output: Path, roles: Roles) -> None:
    check_destination(output, inputs=[source])
    try:
        model = import_model(source)
    except ImportError as error:
        raise ValueError(str(error)) from error
    if roles.targets:
        model.metadata_.update(roles.to_metadata())
    model.save(output)
    echo(
        f"Saved a {type(model).__name__} of {model.n_estimators_:,} rounds and "
        f"{model.n_features_in_:,} columns to {output}."
    )
