"""Drawing rows."""

import numpy as np

from stagewise.formulas.draws import uniform
from stagewise.runtime.team import Team, parallel

_BLOCK = 16_384


def draw_bag(in_bag: np.ndarray, share: float, key: int, team: Team) -> None:
    """Put each row in the bag with probability `share`."""
    _draw_block(team, -(-len(in_bag) // _BLOCK), in_bag, share, key)


@parallel
def _draw_block(block: int, thread: int, in_bag: np.ndarray, share: float, key: int) -> None:
    flags = in_bag[block * _BLOCK : block * _BLOCK + _BLOCK]
    for row in range(len(flags)):
        flags[row] = uniform(key, block * _BLOCK + row) < share
