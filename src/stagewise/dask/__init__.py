"""Fitting and predicting on Dask collections. It is imported only once one of them arrives."""
