"""What surrounds the boosting rounds: validation, search, ensembling and calibration."""
