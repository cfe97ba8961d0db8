"""Made-up reviews, and n-grams as plain strings."""

import re
import unicodedata

import numpy as np
import pandas as pd

UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7af"
ALPHABETS = {
    "latin": ("abcdefghijklmnop", " "),
    "cyrillic": ("абвгдежзиклмнопр", " "),
    "devanagari": ("कखगचजटतदािीुेोंम", " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4E40))), ""),
    "thai": ("กขคงจฉชซดตถทนบปผ", ""),
}


def reviews(n_rows, seed=0, script="latin"):
    """A table, and a target that is the sum of its words' effects and of a column."""
    (letters, gap), fixed, rng = ALPHABETS[script], *map(np.random.default_rng, (99, seed))
    words = ["".join(fixed.choice(list(letters), 5)) for _ in range(60)]
    effects, picks = fixed.normal(size=60) / 2, rng.integers(0, 60, (n_rows, 8))
    table = pd.DataFrame({"x": rng.normal(size=n_rows)})
    table["review"] = [gap.join(words[at] for at in row) for row in picks]
    return table, effects[picks].sum(axis=1) + table.x.to_numpy() / 2 + rng.normal(0, 0.2, n_rows)


def ngrams(cell):
    """Of a cell that is short, or has only unspaced letters. Its letters are Latin or unspaced."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    words = re.findall(rf"[a-z0-9\u00c0-\u024f]+|[{UNSPACED}]|\S", text)
    found = {("intercept",), *(("word", word) for word in words)}
    found |= {("pair", *pair) for pair in zip(["", *words], words, strict=False)}
    found |= {("prefix", word[:5]) for word in words if len(word) > 5}
    padded = f"^ {text} " if text else ""
    return found | {padded[:end][-n:] for end in range(3, len(padded) + 1) for n in (3, 4)}
