"""From the tables, labels and weights that users bring to plain numbers."""
