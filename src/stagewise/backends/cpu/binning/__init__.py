"""From a table of numbers to small integer codes, laid out for the grower."""

from stagewise.backends.cpu.binning.edges import find_bins
from stagewise.backends.cpu.binning.layout import BinnedTable, bin_tables
from stagewise.tree.bins import Bins

__all__ = ["BinnedTable", "Bins", "bin_tables", "find_bins"]
