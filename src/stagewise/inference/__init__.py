"""From a fitted model and a table to predictions."""
