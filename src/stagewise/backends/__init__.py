"""Where a fit's rows are kept and computed on. `protocol.py` says what a back end provides."""
