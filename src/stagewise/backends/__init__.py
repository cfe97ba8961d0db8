"""Everything that has one entry per row."""
