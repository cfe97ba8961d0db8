"""Finding the best split of each new node."""

from stagewise.backends.cpu.splitting.search import SplitSearch

__all__ = ["SplitSearch"]
