"""LogitBoost (Friedman, Hastie and Tibshirani 2000): Newton steps on the log loss."""

from functools import partial

import numpy as np

from stagewise.backends.cpu.leaves import BLOCK, add_leaf_values
from stagewise.backends.cpu.reweighting import count_blocks
from stagewise.backends.cpu.votes import clip_responses
from stagewise.boosting.learners import WeakLearner, as_they_are
from stagewise.boosting.loop import Stage
from stagewise.boosting.losses.classification import LogLoss, Multinomial
from stagewise.boosting.problem import Problem
from stagewise.boosting.voting import scores_so_far
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest

LARGEST_RESPONSE = 4.0


class LogitBoost:
    """The scores are log odds, or for K classes the logits of a softmax. All start at zero."""

    def __init__(self, problem: Problem, learner: WeakLearner, rate: float, past: Model) -> None:
        self.problem, self.learner, self.rate, self.past = problem, learner, rate, past
        K = problem.n_classes
        self.loss = LogLoss(problem) if K == 2 else Multinomial(problem)
        self.link, self.link_scale = self.loss.link, self.loss.link_scale
        self.trees_per_round, self.baseline = self.loss.n_outputs, np.zeros(self.loss.n_outputs)
        # The multinomial loss has the factor (K - 1) / K in its responses already.
        self.limit = LARGEST_RESPONSE * (1.0 if K == 2 else (K - 1) / K)

    def start(self, forest: Forest) -> None:
        problem, past = self.problem, self.past
        self.scores = scores_so_far(past, problem) if past.foreign else problem.scores_under(forest)
        self.loss.attach(self.scores, self.learner.statistics, use_hessian=True)
        self.loss.evaluate()

    def next_stage(self, key: int) -> Stage:
        team, statistics, terms = self.problem.team, self.learner.statistics, []
        for output, scores in enumerate(self.scores):
            # Weights p (1 - p) and responses z = (y - p) / (p (1 - p)), with p as the round began.
            self.loss.write_pseudo_residuals(output)
            clip_responses(team, count_blocks(statistics), statistics.ravel(), self.limit)

            h = self.learner.regress(key ^ output)

            rule = partial(as_they_are, rate=self.rate, output=output)
            add_leaf_values(team, -(-len(scores) // BLOCK), scores, h.leaves, rule(h.answers)[0])
            terms.append(h.term(rule))
        return Stage(terms, self.loss.evaluate())
