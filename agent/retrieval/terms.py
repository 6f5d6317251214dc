"""From text to terms: stemmed words, and characters and bigrams where words have no spaces.

A term is a 40-bit hash. Among a million terms, one query term in a million meets a stranger.
Stored indexes depend on all of this, so a change here needs a migration that rebuilds them.
"""

import re
import threading
import unicodedata
from functools import lru_cache

import numpy as np
import Stemmer  # type: ignore[import-not-found]
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

TERM_BITS = 40
Terms = NDArray[np.uint64]

# Thai and Lao, kana, Han, Hangul.
_UNSPACED = (
    "\u0e01-\u0eff\u3005\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\uf900-\ufaff\U00020000-\U000323af"
)
# Accents and vowel signs, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(f"(?:[^\\W_{_UNSPACED}]+|[{_MARKS}]+)+")
_ASCII_SEPARATORS = {code: " " for code in range(128) if not chr(code).isalnum()}
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
_LONGEST_WORD = 64
# A character says less than a bigram, but many Chinese words are one character long.
_CHARACTER_WEIGHT = 0.5
_COMMON_WORDS = """
a about am an and any are as at be been being but by can could d did do does for from had has have
he her hers him his how i if in into is it its ll m me my of on or our re s she should so t than
that the their them then there these they this those to us ve was we were what when where which who
whom whose why will with would you your
"""
_COMMON = frozenset(_COMMON_WORDS.split())

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_in_use = threading.Lock()


def terms_of(text: str) -> Terms:
    """Every occurrence of every term."""
    text = unicodedata.normalize("NFKC", text)
    words = np.fromiter(map(_word_term, _words(text)), np.uint64)
    return words if text.isascii() else np.concatenate([words, *_characters_and_bigrams(text)])


def query_terms(query: str) -> dict[int, float]:
    """The terms to look for, with their weights. Nothing in a query is an operator."""
    query = unicodedata.normalize("NFKC", query)
    words = _words(query)
    characters, bigrams = _characters_and_bigrams(query)
    weights = dict.fromkeys(characters.tolist(), _CHARACTER_WEIGHT)
    weights |= dict.fromkeys(bigrams.tolist(), 1.0)
    weights |= {_word_term(word): 1.0 for word in words if not _is_common(word)}
    return weights or {_word_term(word): 1.0 for word in words}


def _is_common(word: str) -> bool:
    # In capitals it may be a name: IT, US, plan A.
    return word.lower() in _COMMON and (word == "I" or not word.isupper())


def _words(text: str) -> list[str]:
    # The first gives the same words as the second, several times faster.
    return text.translate(_ASCII_SEPARATORS).split() if text.isascii() else _WORD.findall(text)


@lru_cache(maxsize=1 << 16)
def _word_term(word: str) -> int:
    plain = _ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))
    if len(plain) <= _LONGEST_WORD:
        with _stemmer_in_use:
            plain = _stemmer.stemWord(plain)
    return xxh3_64_intdigest(plain.encode()) >> (64 - TERM_BITS)


def _characters_and_bigrams(text: str) -> tuple[Terms, Terms]:
    runs = "\0".join(_RUN.findall(text))
    codes = np.frombuffer(runs.encode("utf-32-le"), "<u4").astype(np.uint64)
    in_run = codes != 0
    pairs = (codes[:-1] << 21 | codes[1:])[in_run[:-1] & in_run[1:]]
    return _hashed(codes[in_run]), _hashed(pairs)


def _hashed(values: Terms) -> Terms:
    return values * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - TERM_BITS)
