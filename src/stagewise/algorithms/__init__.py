"""The stagewise loop and the algorithms that run on it."""
