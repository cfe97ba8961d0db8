"""The largest tables and models that are accepted."""

MAX_ROWS = 2**30
MAX_FEATURES = 2**24
MAX_CLASSES = 10_000
MAX_CATEGORIES = 2**24
MAX_DEPTH = 2**16
MAX_FILE_BYTES = 2**33
MAX_HEADER_BYTES = 2**30


def check_limit(count: int, limit: int, subject: str, unit: str) -> None:
    if count > limit:
        raise ValueError(f"{subject} has {count:,} {unit}; the limit is {limit:,}.")
