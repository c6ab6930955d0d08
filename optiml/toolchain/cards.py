"""Cards to forecast for when none is present, with the figures of NVIDIA's data sheets."""

import re

from optiml.core.errors import InputError
from optiml.core.records import Card

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SM_LIMITS = {  # by compute capability: KiB of shared memory for an SM and for a block, threads, and blocks
    (7, 0): (96, 96, 2048, 32),
    (7, 5): (64, 64, 1024, 16),
    (8, 0): (164, 163, 2048, 32),
    (8, 6): (100, 99, 1536, 16),
    (8, 7): (164, 163, 1536, 16),
    (8, 9): (100, 99, 1536, 24),
    (9, 0): (228, 227, 2048, 32),
    (10, 0): (228, 227, 2048, 32),
    (10, 3): (228, 227, 2048, 32),
    (11, 0): (228, 227, 1536, 24),
    (12, 0): (100, 99, 1536, 24),
    (12, 1): (100, 99, 1536, 24),
}
# Passively cooled cards of low power, which run at far below their boost clock under an ordinary load.
_BASE_GHZ = {"T4": 0.585, "T4G": 0.585, "L4": 0.795, "A10": 0.885}
# Words of nvidia-smi's names that do not tell one chip from another.
_INCIDENTAL = re.compile(
    r"NVIDIA|GEFORCE|TESLA|JETSON|AGX|NVGPU|SXM\d?|PCIE|\d+GB?|HBM\dE?|AC|BLACKWELL|SERVER|WORKSTATION|EDITION"
)


def _card(name: str, capability: tuple[int, int], sms: int, ghz: float, gb_per_s: int, gib: int, l2_mib: int) -> Card:
    per_sm, per_block, threads, blocks = _SM_LIMITS[capability]
    return Card(
        name, capability, sms, ghz, gb_per_s, gib * GIB, l2_mib * MIB, per_sm * KIB, per_block * KIB, threads, blocks
    )


CARDS = {
    card.name: card
    for card in (
        _card("V100", (7, 0), 80, 1.53, 900, 16, 6),
        _card("T4", (7, 5), 40, 1.59, 320, 16, 4),
        _card("A100", (8, 0), 108, 1.41, 2039, 80, 40),
        _card("A100-40GB", (8, 0), 108, 1.41, 1555, 40, 40),
        _card("A30", (8, 0), 56, 1.44, 933, 24, 24),
        _card("A10", (8, 6), 72, 1.70, 600, 24, 6),
        _card("A10G", (8, 6), 80, 1.71, 600, 24, 6),
        _card("A40", (8, 6), 84, 1.74, 696, 48, 6),
        _card("RTXA6000", (8, 6), 84, 1.80, 768, 48, 6),
        _card("RTX3080", (8, 6), 68, 1.71, 760, 10, 5),
        _card("RTX3090", (8, 6), 82, 1.70, 936, 24, 6),
        _card("Orin", (8, 7), 16, 1.30, 205, 64, 4),
        _card("L4", (8, 9), 58, 2.04, 300, 24, 48),
        _card("L40", (8, 9), 142, 2.49, 864, 48, 96),
        _card("L40S", (8, 9), 142, 2.52, 864, 48, 96),
        _card("RTX4080", (8, 9), 76, 2.51, 717, 16, 64),
        _card("RTX4090", (8, 9), 128, 2.52, 1008, 24, 72),
        _card("H100", (9, 0), 132, 1.98, 3352, 80, 50),
        _card("H100-PCIe", (9, 0), 114, 1.76, 2039, 80, 50),
        _card("H100-NVL", (9, 0), 132, 1.79, 3938, 94, 60),
        _card("H200", (9, 0), 132, 1.98, 4814, 140, 60),
        _card("GH200", (9, 0), 132, 1.98, 4023, 96, 60),
        _card("B200", (10, 0), 148, 1.97, 7672, 180, 126),
        _card("GB200", (10, 0), 152, 2.06, 7928, 186, 126),
        _card("B300", (10, 3), 148, 2.03, 7672, 268, 126),
        _card("Thor", (11, 0), 20, 1.57, 273, 128, 32),
        _card("RTX5080", (12, 0), 84, 2.62, 960, 16, 64),
        _card("RTX5090", (12, 0), 170, 2.41, 1792, 32, 96),
        _card("RTXPRO6000", (12, 0), 188, 2.62, 1792, 96, 128),
        _card("GB10", (12, 1), 48, 2.42, 273, 128, 24),
    )
}


def card_named(name: str) -> Card:
    card = known_card(name)
    if card is None:
        raise InputError(f"gpu={name!r} is not a card that OptiML knows. Choose one of: {', '.join(CARDS)}.")
    return card


def known_card(name: str) -> Card | None:
    """By a name of the table, or as nvidia-smi prints it: "NVIDIA A100-SXM4-40GB"."""
    fitting = [card for card in CARDS.values() if names_card(card.name, name)]
    exact = [card for card in fitting if all(map(_INCIDENTAL.fullmatch, _words(name) - _words(card.name)))]
    return max(exact, key=lambda card: len(_words(card.name)), default=None)


def names_card(name: str, full_name: str) -> bool:
    """Whether `name` is short for `full_name`. "A10" is not short for "NVIDIA A100"."""
    return _words(name) - {"NVIDIA", "GEFORCE", "TESLA", "JETSON", "AGX"} <= _words(full_name)


def base_clock_ghz(card: Card) -> float | None:
    """Where that is less than half of the boost clock, or near it."""
    return next((ghz for name, ghz in _BASE_GHZ.items() if names_card(name, card.name)), None)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[A-Z\d]+", re.sub(r"RTX[ _-]*(PRO)?[ _-]*", r"RTX\1", name.upper())))
