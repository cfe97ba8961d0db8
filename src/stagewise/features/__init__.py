"""Choosing the features that a model derives from the user's columns."""
