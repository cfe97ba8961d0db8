"""The scikit-learn surface: parameters and labels, nothing numeric."""
