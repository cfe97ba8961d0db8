"""Boosting as forward stagewise additive modelling."""
