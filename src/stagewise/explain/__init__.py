"""Feature contributions, partial dependence, and rows whose labels may be wrong."""
