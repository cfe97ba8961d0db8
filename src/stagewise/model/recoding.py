"""Giving a fitted model's categories other codes, with no change to what it predicts."""

from dataclasses import replace

import numpy as np

from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest
from stagewise.model.schema import Schema

NewCodes = dict[int, np.ndarray]  # for some columns, the code that takes the place of each old one


def recoded(model: Model, schema: Schema, new_codes: NewCodes) -> Model:
    """Its trees and lookups treat the categories that only `schema` has as missing."""
    if not new_codes:
        return replace(model, schema=schema)
    forest, derived = _recode_sets(model.forest, new_codes), _recode_keys(model.derived, new_codes)
    derived = replace(derived, combinations=derived.combinations.recoded(new_codes))
    return replace(model, schema=schema, forest=forest, derived=derived)


def _recode_sets(forest: Forest, new_codes: NewCodes) -> Forest:
    nodes, words = forest.nodes.copy(), bytearray()
    for at in np.flatnonzero(nodes["set_size"]).tolist():
        node = nodes[at]
        old_words = forest.category_sets[node["set_start"] :][: (node["set_size"] + 7) // 8]
        bits = np.unpackbits(old_words, count=node["set_size"], bitorder="little")
        if (codes := new_codes.get(node["feature"])) is not None:
            old_bits, codes = bits, codes[: len(bits)]
            bits = np.full(codes.max() + 1, node["missing_left"], np.uint8)
            bits[codes] = old_bits
        node["set_start"], node["set_size"] = len(words), len(bits)
        words += np.packbits(bits, bitorder="little").tobytes()
    return replace(forest, nodes=nodes, category_sets=np.frombuffer(words, np.uint8))


def _recode_keys(derived: Derived, new_codes: NewCodes) -> Derived:
    groups = np.arange(len(derived.grouped)).repeat(derived.key_counts)
    halves = np.column_stack(np.divmod(derived.keys, 2**32))  # codes plus one
    for column, codes in new_codes.items():
        is_own = (derived.grouped == column)[groups]
        halves[is_own] = np.append(0, codes + 1)[halves[is_own]]
    keys = halves[:, 0] << 32 | halves[:, 1]
    order = np.lexsort((keys, groups))
    return replace(derived, keys=keys[order], values=derived.values[order])
