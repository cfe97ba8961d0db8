"""The trees in a LightGBM or XGBoost model, as Treelite parses them."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from stagewise.export.requirements import require_package
from stagewise.importing.trees import SourceTree

_CATEGORICAL = 2  # Treelite's type of node


def parse_trees(text: str, library: str) -> tuple[list[SourceTree], np.ndarray]:
    """The trees, with the library's own thresholds, and the scores before the first of them."""
    require_package("treelite", "Importing this model", "import")
    import treelite

    try:
        if library == "XGBoost":
            model, weight = treelite.frontend.from_xgboost_json(text.encode()), "sum_hess"
        else:
            with tempfile.TemporaryDirectory(prefix="stagewise-") as folder:
                (path := Path(folder, "model.txt")).write_bytes(text.encode())
                model, weight = treelite.frontend.load_lightgbm_model(path), "data_count"
    except treelite.TreeliteError as error:
        raise ValueError(f"Treelite cannot read this {library} model: {error}") from None
    header = model.get_header_accessor()
    outputs = np.maximum(header.get_field("class_id"), header.get_field("target_id")).clip(0)
    trees = [
        _read_tree(model.get_tree_accessor(at), weight, output)
        for at, output in enumerate(outputs.tolist())
    ]
    return trees, np.array(header.get_field("base_scores"))


def _read_tree(accessor: Any, weight_field: str, output: int) -> SourceTree:
    def read(name: str) -> np.ndarray:
        return accessor.get_field(name).copy()  # the field is a view of Treelite's memory

    def figures(name: str) -> np.ndarray:
        """A tree of one leaf may have none."""
        return found if len(found := read(name)) else np.zeros(len(left))

    left, values = read("cleft"), read("leaf_value")[:, None]
    if len(vectors := read("leaf_vector")):
        starts, stops = read("leaf_vector_begin"), read("leaf_vector_end")
        cells = starts[:, None] + np.arange((stops - starts).max(), dtype=starts.dtype)
        values = vectors.take(cells.astype(np.int64), mode="clip")
    codes, go_right = read("category_list"), read("category_list_right_child")
    starts, stops = read("category_list_begin"), read("category_list_end")
    return SourceTree(
        left=left,
        right=read("cright"),
        feature=read("split_index"),
        threshold=read("threshold"),
        missing_left=read("default_left"),
        weight=figures(weight_field),
        gain=np.nan_to_num(figures("gain")),
        values=values.astype(np.float64),
        output=output,
        sets={
            node: (codes[starts[node] : stops[node]], not go_right[node])
            for node in np.flatnonzero(read("node_type") == _CATEGORICAL).tolist()
        },
    )
