"""Gradient boosting from recipe to model, choosing from the data what the user left open."""
