"""All that algorithms and training code may ask about rows.

An `Array` has an entry for each row. Callers may slice it and do element-wise arithmetic on it, as
NumPy and CuPy both allow. Anything that looks across rows must go through these methods, because
the array may be on a device, and may hold only one worker's rows. Results that are for leaves or
classes are NumPy arrays, and are the same on every worker.

A back end implements `Backend` and the five kinds of object that it hands out:

    Backend    reductions, and the once-only preparation of a table
    Dataset    the rows of one booster
    Grower     fits a tree to each row's gradient and hessian
    Objective  losses and their derivatives at the current scores
    RowWeights AdaBoost's weights
    RiskSets   Cox's partial likelihood
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from stagewise.backends.row_ranks import RankedRows
from stagewise.backends.target_encoding import TargetEncoder
from stagewise.backends.text_encoding import TextEncoder
from stagewise.data.training import TrainingSet
from stagewise.formulas.losses import Formula
from stagewise.inference.predictor import Predictor
from stagewise.model.batched import FitTable
from stagewise.model.derived import Derived
from stagewise.model.forest import Forest
from stagewise.model.schema import Schema
from stagewise.model.table import Table
from stagewise.model.trees import Tree
from stagewise.tree.growing import TreeSettings

Array = np.ndarray
# From each leaf's step to its sums of pseudo-residuals and of hessians. NaN skips a leaf.
LeafDerivatives = Callable[[np.ndarray], Any]
# From scores to the mean NDCG. Given `use_hessian` and `statistics`, it also writes those.
Ndcg = Callable[..., float]


class Part(NamedTuple):
    """The training rows of a dataset, or its validation rows."""

    is_training: bool
    rows: slice  # of the dataset's arrays
    total_weight: float


class Leaves(NamedTuple):
    """Training rows grouped by leaf, in a copy that may be overwritten."""

    columns: Array  # targets, scores and weights
    starts: np.ndarray


class Grower(Protocol):
    statistics: Array  # each training row's pseudo-residual and hessian, to fill before `grow`
    leaf_of_row: Array  # in the last tree, for validation rows too

    def draw_bag(self, fraction: float, key: int) -> None:
        """Let the next trees learn from a random fraction of the rows."""

    def grow(self, key: int) -> tuple[Tree, np.ndarray]:
        """A tree with no values yet, and each leaf's sums of the statistics."""

    def grow_on_classes(self, labels: Array, weights: Array, key: int) -> tuple[Tree, np.ndarray]:
        """A classification tree, and each leaf's weight of each class."""

    def grow_on_targets(self, targets: Array, weights: Array, key: int) -> tuple[Tree, np.ndarray]:
        """A least-squares tree, and each leaf's weighted sum of targets and sum of weights.

        Integer weights are a resample's counts: rows that were not drawn do not fill a leaf.
        """

    def rows_by_leaf(self, y: Array, scores: Array) -> Leaves:
        """The rows that the last tree learned from."""


class Objective(Protocol):
    """Follows an array of scores. Losses are weighted sums, and `statistics` a grower's."""

    log_totals: Array  # each row's log Σ exp(score), as of the last `softmax_loss`

    def loss(
        self, part: Part, formula: Formula, parameter: float, unit: float, use_hessian: bool
    ) -> float:
        """On the training rows, the same pass writes the statistics."""

    def softmax_loss(self, part: Part) -> float: ...

    def write_class_statistics(self, label: int, hessian_factor: float) -> None:
        """For one class's tree. A factor of 0 makes every hessian 1."""

    def write_subset_statistics(self, is_raised: np.ndarray, use_hessian: bool) -> None:
        """For a tree that raises the scores of some classes together."""

    def class_sums(self, grower: Any, n_nodes: int) -> np.ndarray:
        """Class, node, and the sums of pseudo-residuals and of hessians under that tree."""

    def working_responses(self, label: int, limit: float) -> tuple[Array, Array]:
        """LogitBoost's z and w, at the probabilities of the last `softmax_loss`."""


class RowWeights(Protocol):
    """Weights in proportion to `sample_weight * exp(-margin)`."""

    values: Array  # the largest is 1
    total: float

    def mean(self, losses: Array) -> float: ...

    def multiply(self, losses: Array, step: float, credit: float = 0.0) -> None:
        """Multiply each weight by `exp(step * loss - credit)`, and normalise."""

    def exponential_loss(self, offset: float = 0.0) -> float:
        """The mean of `exp(offset - margin)`."""


class RiskSets(Protocol):
    """For each event among some censored times, the rows that had lasted until then."""

    def loss(
        self, scores: Array, statistics: Array | None = None, use_hessian: bool = False
    ) -> float:
        """Minus the log partial likelihood. The same pass writes the statistics, if given."""

    def row_hazards(self) -> Array:
        """The baseline hazard that each row lived through, as of the last `loss`."""

    def baseline_hazard(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times of events and the cumulative hazard at each, as of the last `loss`."""


class Dataset(Protocol):
    """Training rows, then validation rows. Scores are arrays of outputs by rows."""

    backend: "Backend"
    y: Array
    weights: Array | None  # their median is 1
    offsets: Array | None  # row, score; one column may stand for all the scores
    groups: Array | None
    n_classes: int  # 0 in regression
    n_training_rows: int
    training: Part
    validation: Part | None

    def of_output(self, output: int) -> "Dataset":
        """The same rows with one of their targets, and its offsets."""

    def grower(self, settings: TreeSettings) -> Grower: ...

    def objective(self, scores: Array, statistics: Array | None) -> Objective: ...

    def row_weights(self, part: Part, margins: Array | None = None) -> RowWeights: ...

    def scores(self, forest: Forest, external: Sequence[Any] = ()) -> Array:
        """The baseline, the offsets, and then each learner in turn."""

    def add_leaf_values(
        self, scores: Array, leaves: Array, values: np.ndarray, outputs: np.ndarray | None = None
    ) -> None:
        """Add each row's leaf's value to a row of scores, to its leaf's output, or to them all."""

    def compare(
        self, formula: Callable[..., float], y: Array, leaves: Array, values: Any, scale: float = 1
    ) -> Array:
        """`formula(y, value of the row's leaf, scale)` for each training row, in one buffer."""

    def misclassified(self, y: Array, scores: Array) -> Array:
        """1 where the label has not the highest score, or not the sign of the only score."""

    def resample(self, weights: Array, key: int) -> Array:
        """How often each training row comes up in as many draws. No weight may exceed 1."""

    def map_rows(self, function: Callable[[Table], np.ndarray]) -> Array:
        """For external estimators: what a function makes of each row's features."""

    def training_table(self) -> Table:
        """For external estimators: the features of the training rows."""


class Backend(Protocol):
    """Serves one training set. Sums do not depend on the order of their terms."""

    def for_rows(self, training: TrainingSet) -> "Backend": ...

    def dataset(
        self,
        training: TrainingSet,
        validation: TrainingSet | None = None,
        held_out: Array | None = None,
        *,
        max_bins: int = 255,
        n_derived: int = 0,
        excluded: Sequence[int] = (),
    ) -> Dataset:
        """Validate on a second set, or on flagged rows. Trees do not split `excluded` features."""

    # Independent work, such as boosters on different folds.

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """The function's result for each item. The calls may run side by side."""

    def n_boosters_to_fill(self, training: TrainingSet) -> int:
        """How many boosters on these rows it takes, side by side, to keep the hardware busy."""

    # Reductions.

    def count(self, values: Array) -> int:
        """Of the entries that are not zero."""

    def sum(self, values: Array) -> float: ...

    def mean(self, values: Array, weights: Array | None = None) -> float: ...

    def bounds(self, values: Array) -> tuple[float, float]: ...

    def order_statistics(self, values: Array, ranks: Sequence[int]) -> list[float]: ...

    def sum_by(self, codes: Array, values: Array | None, n_codes: int) -> np.ndarray:
        """As `np.bincount`."""

    def max_by(self, codes: Array, integers: Array, n_codes: int) -> np.ndarray: ...

    def leaf_sums(self, values: Array, starts: np.ndarray) -> np.ndarray:
        """Of the values from each start to the next."""

    def leaf_quantiles(
        self, values: Array, weights: Array, starts: np.ndarray, levels: Any
    ) -> np.ndarray:
        """Both arrays are overwritten."""

    def leaf_derivatives(
        self, formula: Formula, parameter: float, leaves: Leaves
    ) -> LeafDerivatives: ...

    def ndcg(self, groups: Array, grades: Array, weights: Array, cutoff: int) -> Ndcg: ...

    def risk_sets(self, y: Array, weights: Array) -> RiskSets:
        """`y` is the time of an event, or minus the time of a censoring."""

    def concordance(self, y: Array, weights: Array, risks: Array) -> float:
        """Harrell's, of such a `y`, in which some row must be known to outlast an event."""

    def weighted_medians(self, predictions: Array, weights: np.ndarray) -> Array:
        """Of each row of a matrix of rows by learners."""

    # Preparing a table. These run once, on the host, so other back ends can inherit the CPU's.

    def gather(self, values: Array, where: Array | None = None) -> np.ndarray:
        """The entries of all the training rows in the table's order, or of those flagged alone."""

    def scatter(self, values: np.ndarray) -> Array:
        """The reverse of `gather`."""

    def shuffle_by_class(self, labels: Array, n_classes: int, key: int) -> tuple[Array, np.ndarray]:
        """Each row's place in a shuffle sorted by class, and where each class starts."""

    def map_rows(self, table: FitTable, function: Callable[[Any], np.ndarray]) -> Array: ...

    def sample_columns(self, table: FitTable, columns: list[int], rows: np.ndarray) -> list[Array]:
        """The cells in the rows of these rising numbers."""

    def sample_values(self, values: Array, rows: np.ndarray) -> np.ndarray:
        """The same for an array with an entry for each row."""

    def with_derived(self, table: FitTable, derived: Derived, schema: Schema) -> FitTable: ...

    def with_columns(self, table: FitTable, columns: Array) -> FitTable: ...

    def predict(self, predictor: Predictor, table: Table) -> Array: ...

    def ranked_rows(self, training: TrainingSet) -> RankedRows:
        """For finding copies of rows."""

    def target_encoder(
        self, training: TrainingSet, pairs: list[tuple[int, int]], statistics: Array
    ) -> TargetEncoder: ...

    def text_encoder(
        self, training: TrainingSet, column: int, targets: Sequence[Array]
    ) -> TextEncoder: ...
