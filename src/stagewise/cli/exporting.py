"""`stagewise export`."""

from pathlib import Path

import stagewise
from stagewise.cli.printing import echo
from stagewise.io.writing import check_destination
from stagewise.model.file import replacing

_WRITERS = {
    ".onnx": lambda model: model.to_onnx().SerializeToString(),
    ".json": lambda model: model.to_json().encode(),
}


def export_model(model_path: Path, output: Path) -> None:
    check_destination(output, inputs=[model_path])
    if (writer := _WRITERS.get(output.suffix.lower())) is None:
        raise ValueError(
            f"the name of the output gives its format; end it in {' or '.join(_WRITERS)}"
        )
    try:
        content = writer(stagewise.load(model_path))
    except ImportError as error:
        raise ValueError(str(error)) from error
    with replacing(output) as temporary:
        temporary.write_bytes(content)
    echo(f"Wrote {output}.")
