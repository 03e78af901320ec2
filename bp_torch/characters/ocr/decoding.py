"""CTC decoding: convert the recognizer's per-frame logits to a text and its probability."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import ctc_loss

from bp_torch.errors import InputError

# The pretrained symbols: "_" is the CTC blank, and "?" is any symbol that is not part of a number. Fine-tuning only
# appends characters, so these keep their indices.
ALPHABET = "_0123456789.,-+:/? "
BLANK_INDEX = 0
PERIOD_INDEX, COMMA_INDEX, SPACE_INDEX = (ALPHABET.index(character) for character in "., ")
MIN_UNKNOWN_ODDS = 100  # a "?" is kept only if it is this many times more probable than the best digit
MAX_SUBSTITUTIONS = 3  # of "?" by a digit, per line


class Transcription(NamedTuple):
    text: str
    confidence: float


def encode_text(text: str, alphabet: str) -> list[int]:
    """Return the index in `alphabet` of each character. A literal "_" is distinct from the blank."""
    indices = [alphabet.find(character, BLANK_INDEX + 1) for character in text]
    if -1 in indices:
        raise InputError(
            f"character {text[indices.index(-1)]!r} is not in the alphabet {alphabet[BLANK_INDEX + 1 :]!r}; "
            "add it with extend_alphabet"
        )
    return indices


def decode_greedy(logits: Tensor, alphabet: str) -> str:
    """Take the most probable symbol of each frame of (frames, symbols) logits, collapse repeats and drop blanks."""
    indices = logits.argmax(1).unique_consecutive().tolist()
    return "".join(alphabet[index] for index in indices if index != BLANK_INDEX)


def decode_line(views: Sequence[Tensor], alphabet: str) -> Transcription:
    """Return the text with the highest mean probability over `views`: (frames, symbols) logits of the same line."""

    def compute_mean_probability(text: str) -> float:
        return sum(_compute_text_probability(logits, text, alphabet) for logits in views) / len(views)

    candidates = dict.fromkeys(decode_greedy(logits, alphabet) for logits in views)  # unique, in order
    text = max(candidates, key=compute_mean_probability)

    # Inputs are mostly numbers, so an ambiguous shape is reported as the best digit, with that digit's low probability.
    unknown_indices = [index for index, character in enumerate(text) if character == "?"]
    for index in unknown_indices[:MAX_SUBSTITUTIONS]:
        substitutions = [text[:index] + digit + text[index + 1 :] for digit in string.digits]
        best_substitution = max(substitutions, key=compute_mean_probability)
        if compute_mean_probability(best_substitution) * MIN_UNKNOWN_ODDS > compute_mean_probability(text):
            text = best_substitution

    confidence = min(compute_mean_probability(text), 1.0)
    text = _normalize_number_text(text) if alphabet == ALPHABET else " ".join(text.split())
    has_unknown_in_number = re.search(r"\d\S*\?|\?\S*\d", text)
    return Transcription(text, 0.0 if has_unknown_in_number else confidence)


def _normalize_number_text(text: str) -> str:
    """Collapse runs of "?" and of spaces, and strip trailing periods and commas, which are often pen-lift artifacts."""
    tokens = [re.sub(r"\?+", "?", token).rstrip(".,") for token in text.split()]
    return " ".join(token for token in tokens if token)


def _compute_text_probability(logits: Tensor, text: str, alphabet: str) -> float:
    """Return the CTC probability of `text`, marginalized over spacing, decimal separator and trailing separator."""
    probabilities = logits.double().softmax(1)
    for index, equivalent_index in ((SPACE_INDEX, BLANK_INDEX), (COMMA_INDEX, PERIOD_INDEX)):
        probabilities[:, equivalent_index] += probabilities[:, index]
        probabilities[:, index] = 0
    log_probabilities = probabilities.log()[:, None]  # (frames, 1, symbols)
    frame_counts = torch.tensor([len(logits)])

    canonical_text = text.replace(" ", "").replace(",", ".").rstrip(".")
    total_probability = 0.0
    for variant in (canonical_text, canonical_text + "."):
        target = torch.tensor([encode_text(variant, alphabet)], dtype=torch.long)
        loss = ctc_loss(log_probabilities, target, frame_counts, torch.tensor([len(variant)]), reduction="sum")
        total_probability += loss.neg().exp().item()
    return total_probability


def compute_edit_distance(first: str, second: str) -> int:
    """Return the minimum number of insertions, deletions and substitutions between two strings (Levenshtein 1966)."""
    row = list(range(len(second) + 1))
    for i, first_character in enumerate(first, start=1):
        previous_row, row = row, [i]
        for j, second_character in enumerate(second, start=1):
            substitution_cost = first_character != second_character
            row.append(min(previous_row[j] + 1, row[-1] + 1, previous_row[j - 1] + substitution_cost))
    return row[-1]
