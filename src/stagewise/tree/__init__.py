"""The tree grower: which nodes to split, and in which order."""
