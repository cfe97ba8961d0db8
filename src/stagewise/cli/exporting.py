"""`stagewise export`."""

from pathlib import Path

import stagewise
from stagewise.cli.printing import echo
from stagewise.cli.saved import check_intervals
from stagewise.io.writing import check_destination
from stagewise.model.file import replacing


def export_model(model_path: Path, output: Path, coverage: float | None) -> None:
    check_destination(output, inputs=[model_path])
    if (suffix := output.suffix.lower()) not in (".onnx", ".json"):
        raise ValueError("the name of the output gives its format; end it in .onnx or .json")
    if suffix == ".json" and coverage is not None:
        raise ValueError("--coverage needs an output that ends in .onnx")
    model = stagewise.load(model_path)
    check_intervals(model, coverage)
    try:
        if suffix == ".json":
            content = model.to_json().encode()
        else:
            content = model.to_onnx(coverage=coverage).SerializeToString()
    except ImportError as error:
        raise ValueError(str(error)) from error
    with replacing(output) as temporary:
        temporary.write_bytes(content)
    echo(f"Wrote {output}.")
