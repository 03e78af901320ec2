"""Merge and match spelling variants of labels: `Flint`, `FLINT` and `flint.` are one label, but `a` and `A` are two."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bp_torch.tables.columns.cells import MISSING_PATTERN
from bp_torch.tables.columns.table import Table

NO_MATCH = -1
# A variant with at least this ratio to the most frequent spelling's count is a separate label: `Polish` and `polish`.
MAX_VARIANT_RATIO = 0.8
TRUE_STRINGS = ("true", "yes", "y", "1")
FALSE_STRINGS = ("false", "no", "n", "0")
# Beside two of these, `NA` and `?` mean "no answer".
ANSWER_PATTERN = re.compile(
    r"true|false|yes|no|[ynmft01]|ja|nein|oui|non|s[iíì]|ok|ng|pass|fail"
    r"|pos(itive)?|neg(ative)?|low|high|(fe)?male|dead|alive",
    re.IGNORECASE,
)
MAX_ANSWER_COUNT = 5  # labels in a column of answers; the letters of an alphabet are not answers
REGION_PATTERN = re.compile(r"eu|emea|apac|latam|europe|asia", re.IGNORECASE)  # beside these, `NA` is North America
ABBREVIATION_PATTERN = re.compile(r"[A-Z]{2,5}")  # such as EU and APAC


def count_labels(labels: "pd.Series[str]") -> "pd.Series[int]":
    """Count each label that occurs in a categorical series. The result is sorted by label."""
    counts = labels.value_counts(sort=False)
    counts = counts[counts > 0]
    return counts.set_axis(counts.index.astype(object)).sort_index()


def drop_missing_markers(counts: "pd.Series[int]") -> "pd.Series[int]":
    """Return the label counts without missing-value markers such as NA."""
    return counts[[not MISSING_PATTERN.fullmatch(label) for label in counts.index]]


def select_labels(table: Table, name: str, counts: "pd.Series[int]") -> "pd.Series[int]":
    """Return a column's label `counts` without the missing-value markers, except a marker that is itself a label.

    `NA` is a label among abbreviations, and no marker is one among answers such as yes and no. Elsewhere, `NA` and `?`
    are labels if they are about as frequent as the others. With --keep, only a blank is missing.
    """
    other_counts = drop_missing_markers(counts)
    if other_counts.empty:
        return other_counts
    other_labels = other_counts.index
    is_frequent_marker = counts.index.isin(["NA", "?"]) & (counts >= other_counts.median() / 2)
    keep_mask = counts.index.isin(other_labels) | is_frequent_marker
    if table.is_legacy:
        return counts[keep_mask]
    if name in table.kept_columns:
        return counts[counts.index != ""]
    if len(other_labels) <= MAX_ANSWER_COUNT and other_labels.str.fullmatch(ANSWER_PATTERN).sum() >= 2:
        return other_counts
    if (
        other_labels.str.fullmatch(ABBREVIATION_PATTERN).mean() > 0.5
        or other_labels.str.fullmatch(REGION_PATTERN).any()
    ):
        keep_mask |= counts.index == "NA"
    return counts[keep_mask]


def merge_spellings(counts: "pd.Series[int]") -> dict[str, str]:
    """Map each spelling to its canonical label.

    `Flint`, `FLINT` and `flint.` map to a more frequent `flint`. Case is preserved where it may be significant: in
    labels of one or two letters, in a column with mixed-case labels such as `AaBb`, and between spellings of similar
    frequency.
    """
    spellings_by_key: dict[str, list[str]] = {}  # each list is in order of descending count
    for spelling in counts.sort_values(ascending=False, kind="stable").index:
        spellings_by_key.setdefault(_fold_label(spelling), []).append(spelling)
    collisions = {key: spellings for key, spellings in spellings_by_key.items() if len(spellings) > 1}

    label_by_spelling = {spelling: spelling for spelling in counts.index}
    for spellings in collisions.values():
        if any(_has_mixed_case(spelling) for spelling in spellings):
            return label_by_spelling

    for key, spellings in collisions.items():
        most_frequent, second_most_frequent = spellings[:2]
        if _is_case_insensitive(key) and counts[second_most_frequent] < MAX_VARIANT_RATIO * counts[most_frequent]:
            for spelling in spellings:
                label_by_spelling[spelling] = most_frequent
    return label_by_spelling


def match_labels(labels: "pd.Series[str]", known_labels: Sequence[object]) -> np.ndarray:
    """Return each label's index in `known_labels`, or `NO_MATCH`. A spelling variant matches if it is unambiguous."""
    exact_indices = {str(label): index for index, label in enumerate(known_labels)}
    variant_indices = _index_folded_labels(exact_indices) | _index_boolean_synonyms(exact_indices)
    unpadded_indices = {label.lstrip("0"): index for label, index in exact_indices.items() if label.isdecimal()}
    if len(unpadded_indices) == len(exact_indices):  # a spreadsheet converts the code 02134 to 2134
        variant_indices = unpadded_indices | variant_indices

    category_indices = []
    for label in labels.cat.categories:
        if label in exact_indices:
            category_indices.append(exact_indices[label])
        else:
            category_indices.append(variant_indices.get(_fold_label(label), NO_MATCH))
    return np.array(category_indices, np.int64)[labels.cat.codes]


def _index_folded_labels(index_by_label: dict[str, int]) -> dict[str, int]:
    """Map folded labels to indices, omitting the labels that collide when folded."""
    key_counts = Counter(_fold_label(label) for label in index_by_label)
    index_by_key = {}
    for label, index in index_by_label.items():
        key = _fold_label(label)
        if key_counts[key] == 1 and _is_case_insensitive(key):
            index_by_key[key] = index
    return index_by_key


def _index_boolean_synonyms(index_by_label: dict[str, int]) -> dict[str, int]:
    """If the labels are one true and one false string, map every synonym of each to its index."""
    true_indices = [index for label, index in index_by_label.items() if label.casefold() in TRUE_STRINGS]
    false_indices = [index for label, index in index_by_label.items() if label.casefold() in FALSE_STRINGS]
    if len(index_by_label) == 2 and true_indices and false_indices:
        return dict.fromkeys(TRUE_STRINGS, true_indices[0]) | dict.fromkeys(FALSE_STRINGS, false_indices[0])
    return {}


def _fold_label(label: str) -> str:
    """Return a key that is equal for all spelling variants of a label."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _is_case_insensitive(label: str) -> bool:
    """Return whether the label is a word, and so long enough that its case is unlikely to be significant."""
    if len(label) > 2 and any(character.isalpha() for character in label):
        return True
    return _fold_label(label) in ("no", "ok")


def _has_mixed_case(label: str) -> bool:
    return label not in (label.lower(), label.upper(), label.title(), label.capitalize())
