"""Telling free text, which a model must not store, from the labels of categories."""

import re
from collections.abc import Sequence

# Scripts without spaces (Thai to Myanmar, kana, Chinese) count a word for every two characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")
_JOINING_WORDS = frozenset({"of", "and", "for"})  # which titles leave in lower case too
_SENTENCE_WORDS, _PARAGRAPH_WORDS = 8, 16
_SEVERAL_SENTENCES = 5
_SAMPLE = 2000
_FEW_VALUES, _MOSTLY_DISTINCT, _OFTEN_DISTINCT = 20, 0.6, 0.2  # the last two are values per row


def is_free_text(texts: Sequence[str], n_rows: int) -> bool:
    """`texts` are a column's distinct values, which `n_rows` rows hold between them."""
    distinct_fraction, step = len(texts) / max(n_rows, 1), -(-len(texts) // _SAMPLE) or 1
    texts = [*texts[::step], max(texts, key=len)] if step > 1 else texts
    phrases = [_WORD.findall(text) for text in texts if " " in text or not text.isascii()]
    phrases = [words for words in phrases if len(words) > 1]
    if not phrases:
        return False
    if max(map(len, phrases)) >= _PARAGRAPH_WORDS:
        return True
    n_sentences = sum(map(_is_sentence, phrases))
    if n_sentences * (10 if n_sentences >= _SEVERAL_SENTENCES else 3) > len(texts):
        return True
    if len(phrases) <= _FEW_VALUES or 3 * len(phrases) <= len(texts):
        return False
    if distinct_fraction >= _MOSTLY_DISTINCT:
        return True
    least = 2 if distinct_fraction >= _OFTEN_DISTINCT else 3
    return 3 * sum(_count_plain(words) >= least for words in phrases) > len(texts)


def _is_sentence(words: list[str]) -> bool:
    has_stop = words[-1][-1] in ".!?。" and not words[-1][0].isupper()
    return has_stop or len(words) >= _SENTENCE_WORDS or _count_plain(words) > 3


def _count_plain(words: list[str]) -> int:
    """Titles and names capitalise their words, and a sentence only its first."""
    plain = [word for word in words[1:] if word[0].isalpha() and not word[0].isupper()]
    return 0 if _JOINING_WORDS.issuperset(plain) else len(plain) + words[0][0].isalpha()
