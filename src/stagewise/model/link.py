"""How a model's learners combine into scores, and how scores become predictions."""

from enum import StrEnum


class Aggregation(StrEnum):
    SUM = "sum"
    WEIGHTED_MEDIAN = "median"  # of AdaBoost.R2


class Link(StrEnum):
    """For probabilities, the scores are first multiplied by the model's `link_scale`."""

    IDENTITY = "identity"
    LOG = "log"  # the prediction is exp(score)
    SORTED = "sorted"  # the scores are quantiles, which are put in order
    LOGISTIC = "logistic"  # one score for two classes
    MULTILABEL = "multilabel"  # the logistic of each score; the model has labels, and no classes
    SOFTMAX = "softmax"
    NORMALISED_LOGISTIC = "normalised_logistic"  # one against all, scaled to add up to 1
