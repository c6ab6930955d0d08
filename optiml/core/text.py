"""Bytes as text and back, without loss and with no encoding guessed.

A byte order mark is honoured, and everything else is read as UTF-8. Each byte that is not UTF-8 stands in the text as a
private-use character, which JSON, a parser and a model's server all take, and is written back as the byte that it was.
"""

import codecs

RAW_BYTE = "[\U0010fe80-\U0010feff]"  # the pattern of such a character
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}  # for what surrogateescape gives
_ESCAPES = {stand_in: escape for escape, stand_in in _STAND_INS.items()}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def decoded(data: bytes) -> tuple[str, str]:
    """The text, with its byte order mark, and its encoding. Raises UnicodeError if the bytes belie the mark."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    return data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict").translate(_STAND_INS), encoding


def encoded(text: str, encoding: str = "utf-8") -> bytes:
    """The bytes that `decoded` was given. A new character that the encoding lacks becomes a question mark."""
    return text.translate(_ESCAPES).encode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
