"""The stagewise loop and the textbook algorithms that run on it."""
