"""Parsed tables from files in bounded memory, and writing them."""
