"""Read text files in any encoding."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import chardet

from bp_torch.errors import InputError

BYTE_ORDER_MARK = "\ufeff"

# The candidates of the detection. A table has few words, so among all encodings a rare one often scores best.
UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
WINDOWS_ENCODINGS = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257")
UNIX_ENCODINGS = ("iso8859-1", "iso8859-2", "iso8859-15", "koi8-r")
EAST_ASIAN_ENCODINGS = ("cp932", "euc-jp", "gb18030", "big5", "cp949")
LEGACY_ENCODINGS = WINDOWS_ENCODINGS + UNIX_ENCODINGS + EAST_ASIAN_ENCODINGS
COMMON_ENCODINGS = UNICODE_ENCODINGS + LEGACY_ENCODINGS


class DecodedText(NamedTuple):
    text: str
    encoding: str


def read_text(
    path: Path, encoding: str | None = None, candidates: Sequence[str] | None = COMMON_ENCODINGS
) -> DecodedText:
    """Read and decode a file. If `encoding` is None, it is detected among `candidates`, where None allows all."""
    content = path.read_bytes()
    if not encoding:
        detection = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=candidates)
        encoding = detection["encoding"] or "utf-8"
    try:
        return DecodedText(content.decode(encoding).lstrip(BYTE_ORDER_MARK), encoding)
    except (UnicodeError, LookupError):
        raise InputError(f"{path} is not text in encoding {encoding}; save it as UTF-8, or pass --encoding") from None


def compute_legacy_encodings(text: str) -> set[bytes]:
    """Return each byte string that a legacy encoding decodes to `text`. Those of `£` and `Ł` overlap."""
    byte_strings = set()
    for encoding in LEGACY_ENCODINGS:
        with suppress(UnicodeEncodeError):
            byte_strings.add(text.encode(encoding))
    return byte_strings
