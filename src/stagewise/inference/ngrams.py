"""Text as hashed n-grams, their tf-idf vectors, and a linear model's scores of those.

Saved models depend on every detail here: another n-gram or hash needs another file format.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from stagewise.formulas.draws import mix
from stagewise.model.table import Texts
from stagewise.model.text import N_BUCKETS, TextModel, Vocabulary
from stagewise.runtime.compiling import inlined, kernel
from stagewise.runtime.scalars import int64

MOST_CHARACTERS = 10_000  # of a cell; the rest is not read
SPELLED_CHARACTERS = 64  # at the start of a cell, which have character n-grams
_CELLS_AT_ONCE = 2048
_MOST_NGRAMS = 5  # for each character
_SPACE, _LETTER, _SYMBOL, _UNSPACED = range(4)
_WORD_KEY, _CHARACTER_KEY, _PREFIX_KEY = 1, 2, 3
_PREFIX_LETTERS, _SHORT_WORD = 5, 7


class Ngrams(NamedTuple):
    """The distinct buckets of each cell, end to end."""

    buckets: np.ndarray
    starts: np.ndarray


def hash_ngrams(cells: Sequence[str]) -> Ngrams:
    folded = [unicodedata.normalize("NFKC", cell[:MOST_CHARACTERS]).casefold() for cell in cells]
    # The added space ends each cell's last word.
    encoded = " ".join([*folded, ""]).encode("utf-32-le", "surrogatepass")
    characters = np.frombuffer(encoded, "<i4")
    starts = np.cumsum([0, *(len(cell) + 1 for cell in folded)])
    buckets = np.empty(_MOST_NGRAMS * len(characters) + len(cells), np.int32)
    _hash_cells(characters, starts, np.zeros(N_BUCKETS // 8, np.uint8), buckets)
    return Ngrams(buckets[: starts[-1]], starts)


def tf_idf(ngrams: Ngrams, vocabulary: Vocabulary) -> scipy.sparse.csr_array:
    """Cells by known n-grams. A row would have length 1 with its unknown n-grams."""
    columns, values = np.empty_like(ngrams.buckets), np.empty(len(ngrams.buckets), np.float32)
    starts = np.zeros(len(ngrams.starts), np.int32)
    known = vocabulary.positions, vocabulary.idf, vocabulary.unknown_idf
    _weigh_cells(ngrams.buckets, ngrams.starts, *known, columns, values, starts)
    shape, size = (len(starts) - 1, len(vocabulary.idf)), starts[-1]
    return scipy.sparse.csr_array((values[:size], columns[:size], starts), shape)


def score_cells(cells: Sequence[str], vocabulary: Vocabulary, weights: np.ndarray) -> np.ndarray:
    """Cells by the columns of `weights`."""
    scores = np.empty((len(cells), weights.shape[1]), np.float32)
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        part = slice(start, start + _CELLS_AT_ONCE)
        scores[part] = tf_idf(hash_ngrams(cells[part]), vocabulary) @ weights
    return scores


def text_scores(texts: Texts, model: TextModel) -> np.ndarray:
    """Scores by rows."""
    return score_cells(texts.cells(), model.vocabulary, model.weights)[texts.codes].T


@inlined
def _kind(character: int) -> int:
    """By ranges, since Unicode's own classes change between versions of Python."""
    if character < 0xC0:
        if 0x61 <= character <= 0x7A or 0x30 <= character <= 0x39:
            return _LETTER
        return _SPACE if character <= 0x20 else _SYMBOL
    if (
        0x0E00 <= character < 0x10A0  # Thai, Lao, Tibetan, Myanmar
        or 0x1780 <= character < 0x1800  # Khmer
        or 0x2E80 <= character < 0xA4D0  # Chinese, kana, Yi
        or 0xAC00 <= character < 0xD7B0  # Korean syllables, whose words take many endings
        or 0x20000 <= character < 0x40000  # rare Chinese
    ):
        return _UNSPACED
    if (
        0x2000 <= character < 0x2E80  # punctuation, arrows, dingbats
        or 0x1F000 <= character < 0x20000  # emoji
        or character in (0x060C, 0x061B, 0x061F, 0x06D4, 0x0964, 0x0965)  # Arabic and Indic stops
    ):
        return _SYMBOL
    return _LETTER


@inlined
def _add(key: int, seen: np.ndarray, buckets: np.ndarray, count: int) -> int:
    bucket = key & (N_BUCKETS - 1)
    byte, bit = seen[bucket >> 3], 1 << (bucket & 7)
    seen[bucket >> 3], buckets[count] = byte | bit, bucket
    return count + (byte & bit == 0)


@kernel
def _hash_cells(
    characters: np.ndarray, starts: np.ndarray, seen: np.ndarray, buckets: np.ndarray
) -> None:
    """Overwrite `starts`, which is of the characters, with that of the buckets.

    A word is a run of letters and digits, or any other one character. A cell has its words, their
    pairs and their prefixes, and character 3- and 4-grams at its start, in long words and in
    unspaced scripts.
    """
    count, start = 0, 0
    for cell in range(len(starts) - 1):
        stop, first = starts[cell + 1], count
        count = _add(int64(0), seen, buckets, count)  # in every cell: the intercept
        word, length, previous = int64(_WORD_KEY), 0, int64(0)
        one, two, three = mix(_CHARACTER_KEY, 0x20), int64(0), int64(0)
        last_kind = _SPACE
        for at in range(start, stop):
            character = int64(characters[at])
            kind = _kind(character)
            if length and not (kind == _LETTER and last_kind == _LETTER):
                count = _add(word, seen, buckets, count)
                count = _add(mix(previous, word), seen, buckets, count)
                word, length, previous = int64(_WORD_KEY), 0, word
            if kind != _SPACE:
                if length == _PREFIX_LETTERS:
                    count = _add(mix(_PREFIX_KEY, word), seen, buckets, count)
                word, length = mix(word, character), length + 1
            elif last_kind == _SPACE:
                continue
            character, last_kind = 0x20 if kind == _SPACE else character, kind
            four, three = mix(three, character), mix(two, character)
            two, one = mix(one, character), mix(_CHARACTER_KEY, character)
            if at - start < SPELLED_CHARACTERS or kind == _UNSPACED or length > _SHORT_WORD:
                count = _add(three, seen, buckets, count)
                count = _add(four, seen, buckets, count)
        for entry in range(first, count):
            seen[buckets[entry] >> 3] = 0
        starts[cell + 1], start = count, stop


@kernel
def _weigh_cells(
    buckets: np.ndarray,
    bucket_starts: np.ndarray,
    positions: np.ndarray,
    idf: np.ndarray,
    unknown_idf: float,
    columns: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
) -> None:
    count = 0
    for cell in range(len(starts) - 1):
        squares = 0.0
        for entry in range(bucket_starts[cell], bucket_starts[cell + 1]):
            position = positions[buckets[entry]]
            if position < 0:
                squares += unknown_idf * unknown_idf
            else:
                columns[count], values[count] = position, idf[position]
                squares += np.float64(idf[position]) * idf[position]
                count += 1
        scale = 1 / np.sqrt(squares)
        for entry in range(starts[cell], count):
            values[entry] *= scale
        starts[cell + 1] = count
