"""The public estimators. Nothing is imported here, so that `saved` can do without scikit-learn."""
