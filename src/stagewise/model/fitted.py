"""Everything that a fit leaves behind, and its form in a model file."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from stagewise.model.calibration import Calibration
from stagewise.model.derived import Derived
from stagewise.model.file import Arrays, Header, damaged
from stagewise.model.forest import LEAF, NODE, Forest
from stagewise.model.forest_checks import forest_from_arrays, forest_to_arrays
from stagewise.model.held_out import HeldOutScores
from stagewise.model.link import Aggregation, Link
from stagewise.model.schema import Schema, find_columns
from stagewise.model.survival import SurvivalCurves, curves_from_arrays
from stagewise.model.values import decode_value, encode_value
from stagewise.runtime.forking import cached_property

# AdaBoost's entries in the history.
ESTIMATOR_WEIGHT, ESTIMATOR_ERROR = "estimator_weight", "estimator_error"

_HISTORY = "history."
_COLUMN_LISTS = "id_columns", "leaks"
NO_TREES = Forest(
    np.empty(0, NODE),
    np.empty((0, 1)),
    np.zeros(1, np.int64),
    np.empty(0, np.uint8),
    np.zeros(1),
    1,
)


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    classes: np.ndarray | None
    seed: int
    forest: Forest = NO_TREES
    link: Link = Link.IDENTITY
    link_scale: float = 1.0
    aggregation: Aggregation = Aggregation.SUM
    history: dict[str, np.ndarray] = field(default_factory=dict)  # an entry for each round tried
    chosen: dict[str, Any] = field(default_factory=dict)  # what each "auto" came to
    derived: Derived = field(default_factory=Derived)
    external: tuple[Any, ...] = ()  # a user's weak learners; the forest then has no trees
    has_offset: bool = False  # so that its scores mean nothing until one is added
    calibration: Calibration | None = None
    held_out: HeldOutScores | None = None  # not saved
    rows_checksum: int = -1  # of the latest fit's rows, so that a warm start can tell new ones
    n_inherited: int = 0  # the first rounds, which were fitted to other rows than those
    survival: SurvivalCurves | None = None
    id_columns: tuple[int, ...] = ()  # whose categories belong to one group each, or one time
    leaks: tuple[int, ...] = ()  # columns that alone predict the target almost perfectly

    @property
    def n_targets(self) -> int:
        """Of a regression model."""
        return 1 if self.link is Link.SORTED else len(self.forest.baseline)

    @property
    def is_multilabel(self) -> bool:
        return self.link is Link.MULTILABEL

    @property
    def is_classifier(self) -> bool:
        return self.classes is not None or self.is_multilabel

    @property
    def is_median(self) -> bool:
        return self.aggregation is Aggregation.WEIGHTED_MEDIAN

    @property
    def link_name(self) -> str:
        """Files have one field for both the link and the aggregation."""
        return (self.aggregation if self.is_median else self.link).value

    @property
    def n_rounds(self) -> int:
        return self.forest.n_rounds + len(self.external) // self.forest.trees_per_round

    @property
    def category_counts(self) -> np.ndarray:
        """For the features that trees see: the user's columns, then the derived ones."""
        return _with_derived(self.schema, self.derived)

    @property
    def estimator_weights(self) -> np.ndarray:
        """How much each of AdaBoost's rounds counts."""
        return self.history.get(ESTIMATOR_WEIGHT, np.empty(0))[: self.n_rounds]

    @cached_property
    def used_columns(self) -> frozenset[int]:
        """The user's columns that a prediction may depend on."""
        count, sources = self.schema.n_features, self.derived.sources()
        split_on = np.unique(self.forest.nodes["feature"]).tolist()
        features = range(count) if self.external else split_on
        groups = ([at] if at < count else sources[at - count] for at in features if at != LEAF)
        return frozenset().union(*groups)

    @cached_property
    def recurring_columns(self) -> frozenset[int]:
        """The used columns whose categories new rows should repeat: all but ids."""
        schema = self.schema
        ids = find_columns([self.chosen.get("group_column")], schema.names, schema.n_features)
        return self.used_columns.difference(ids, self.id_columns)

    def feature_importances(self) -> np.ndarray:
        """Each feature's fraction of the gain of all splits."""
        nodes = self.forest.nodes
        is_split = nodes["feature"] != LEAF
        totals = np.bincount(
            nodes["feature"][is_split], nodes["gain"][is_split], len(self.category_counts)
        )
        gains, derived_gains = np.split(totals.astype(np.float64), [self.schema.n_features])
        for gain, sources in zip(derived_gains, self.derived.sources(), strict=True):
            gains[list(sources)] += gain * np.array(list(sources.values()))
        return gains / (gains.sum() or 1.0)

    def to_state(self) -> tuple[Header, Arrays]:
        header = {
            "schema": self.schema.to_state(),
            "classes": encode_value(self.classes),
            "seed": self.seed,
            "link": self.link_name,
            "link_scale": self.link_scale,
            "chosen": encode_value(self.chosen),
            "has_offset": self.has_offset,
            "rows_checksum": self.rows_checksum,
            "n_inherited": self.n_inherited,
        }
        header |= {name: list(found) for name in _COLUMN_LISTS if (found := getattr(self, name))}
        history = {_HISTORY + name: values for name, values in self.history.items()}
        arrays = forest_to_arrays(self.forest) | self.derived.to_arrays() | history
        arrays |= self.survival.to_arrays() if self.survival else {}
        return header, arrays | (self.calibration.to_arrays() if self.calibration else {})

    @classmethod
    def from_state(cls, header: Header, arrays: Arrays) -> Self:
        """Raises ModelFileError unless the parts are sound and fit together."""
        try:
            schema = Schema.from_state(header.get("schema"))
        except ValueError as error:
            raise damaged(str(error).removesuffix(".")) from None
        derived = Derived.from_arrays(arrays, schema)
        is_median = header.get("link") == Aggregation.WEIGHTED_MEDIAN
        try:
            link = Link.IDENTITY if is_median else Link(header.get("link", ""))
        except ValueError:
            raise damaged("its scores do not match its classes") from None
        model = cls(
            derived=derived,
            schema=schema,
            classes=decode_value(header.get("classes")),
            seed=header.get("seed", -1),
            forest=forest_from_arrays(arrays, _with_derived(schema, derived)),
            link=link,
            aggregation=Aggregation.WEIGHTED_MEDIAN if is_median else Aggregation.SUM,
            link_scale=header.get("link_scale", math.nan),
            history={
                n.removeprefix(_HISTORY): v for n, v in arrays.items() if n.startswith(_HISTORY)
            },
            chosen=decode_value(header.get("chosen")),
            has_offset=header.get("has_offset", ""),
            rows_checksum=header.get("rows_checksum", -1),
            n_inherited=header.get("n_inherited", 0),
            survival=curves_from_arrays(arrays),
            id_columns=_read_columns(header.get("id_columns", []), schema),
            leaks=_read_columns(header.get("leaks", []), schema),
        )
        model._check()
        calibration = Calibration.from_arrays(arrays, model.category_counts, model.n_targets)
        return replace(model, calibration=calibration)

    def _check(self) -> None:
        if not (type(self.seed) is int and 0 <= self.seed < 2**63 and type(self.chosen) is dict):
            raise damaged("its seed or its settings cannot be read")
        if not (
            type(self.link_scale) is float and 0 < self.link_scale < math.inf and self._link_fits()
        ):
            raise damaged("its scores do not match its classes")
        if type(self.has_offset) is not bool:
            raise damaged("it does not say whether it needs an offset")
        if not (
            type(self.rows_checksum) is type(self.n_inherited) is int and self.n_inherited >= 0
        ):
            raise damaged("it does not say which rows its rounds were fitted to")
        for values in self.history.values():
            if values.dtype != np.float64 or values.ndim != 1 or len(values) < self.forest.n_rounds:
                raise damaged("its history does not cover its rounds")
        if self.is_median and not (
            len(self.estimator_weights) == self.forest.n_trees
            and ((self.estimator_weights > 0) & (self.estimator_weights < math.inf)).all()
        ):
            raise damaged("its trees have no weights for their median")

    def _link_fits(self) -> bool:
        n_outputs = len(self.forest.baseline)
        if self.classes is None:
            if n_outputs == 1:
                return self.link in (Link.IDENTITY, Link.LOG)
            links = Link.IDENTITY, Link.LOG, Link.SORTED, Link.MULTILABEL
            return self.link in links and not self.is_median
        if not isinstance(self.classes, np.ndarray) or self.classes.ndim != 1:
            return False
        if self.link is Link.LOGISTIC:
            return n_outputs == 1 and len(self.classes) == 2
        return self.link in (Link.SOFTMAX, Link.NORMALISED_LOGISTIC) and n_outputs == len(
            self.classes
        )


def _read_columns(positions: Any, schema: Schema) -> tuple[int, ...]:
    if type(positions) is not list or not all(
        type(at) is int and 0 <= at < schema.n_features for at in positions
    ):
        raise damaged("it names columns that it does not have")
    return tuple(positions)


def _with_derived(schema: Schema, derived: Derived) -> np.ndarray:
    return np.append(schema.category_counts, np.zeros(derived.n_features, np.int64))
