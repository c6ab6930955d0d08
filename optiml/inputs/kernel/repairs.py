"""Mending what keeps old code from compiling today. No line moves, so that messages point to the user's own."""

import re
from collections.abc import Mapping

from optiml.source import read
from optiml.source.edits import Splice, splice
from optiml.source.saved_text import is_python
from optiml.source.tokens import Token, tokenize

_RENAMED = {
    "cudaThreadSynchronize": "cudaDeviceSynchronize",
    "cudaThreadExit": "cudaDeviceReset",
    **{
        f"cudaThread{verb}{what}": f"cudaDevice{verb}{what}"
        for verb in ("Get", "Set")
        for what in ("Limit", "CacheConfig")
    },
}
# These worked on whichever lanes were active. A full mask would be undefined in a branch, or could hang there.
_WITHOUT_MASK = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__any", "__all", "__ballot")
# The fields that cudaDeviceProp lost, and the attributes that hold the same.
_FIELDS = {
    "clockRate": "ClockRate",
    "memoryClockRate": "MemoryClockRate",
    "deviceOverlap": "GpuOverlap",
    "computeMode": "ComputeMode",
    "kernelExecTimeoutEnabled": "KernelExecTimeout",
    "singleToDoublePrecisionPerfRatio": "SingleToDoublePrecisionPerfRatio",
}
_ATTRIBUTE = "[] {{ int d = 0, v = 0; cudaGetDevice(&d); cudaDeviceGetAttribute(&v, cudaDevAttr{}, d); return v; }}()"
_SUSPECT = re.compile("|".join([*_RENAMED, *_FIELDS, *(rf"{name}\s*\(" for name in _WITHOUT_MASK)]))


def without_removed_calls(files: Mapping[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The files with today's spelling of what CUDA has removed, and a note if there was any."""
    mended, changes = dict(files), dict[str, None]()
    for name, text in files.items():
        if is_python(name) or not _SUSPECT.search(text):
            continue
        sources = [read(each) for other, each in files.items() if not is_python(other)]
        own = {word for each in sources for word in (*each.macros.definitions, *(f.name for f in each.functions))}
        words, edits = _words(text), []
        properties = set(re.findall(r"\bcudaDeviceProp\s*[*&]?\s*(\w+)", text))
        for owner, through, word, after in zip(words, words[1:], words[2:], words[3:], strict=False):
            if word.text in _RENAMED and word.text not in own:
                edits.append(Splice((word.start, word.end), _RENAMED[word.text]))
                changes[f"{word.text} is now {_RENAMED[word.text]}"] = None
            elif word.text in _WITHOUT_MASK and word.text not in own and after.text == "(":
                edits.append(Splice((word.start, after.end), f"{word.text}_sync(__activemask(), "))
                changes[f"{word.text} is now {word.text}_sync over the active lanes"] = None
            elif word.text in _FIELDS and through.text in (".", "->") and owner.text in properties:
                edits.append(Splice((owner.start, word.end), _ATTRIBUTE.format(_FIELDS[word.text])))
                changes[f"{word.text} is now asked of the current device"] = None
        mended[name] = splice(text, edits)
    return mended, (f"The source uses what CUDA has removed, so {', '.join(changes)}.",) if changes else ()


def _words(text: str) -> list[Token]:
    """The tokens in force, those of macro definitions included."""
    words = [Token("punct", ";", 0, 0)] * 2
    for token in read(text).tokens:
        if token.kind == "directive" and re.match(r"\s*#\s*define", token.text):
            after = token.text.index("#") + 1
            words += tokenize(token.text[after:], token.start + after)
        elif token.kind != "comment":
            words.append(token)
    return words
