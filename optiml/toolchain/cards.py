"""Cards to forecast for when none is present."""

from optiml.core.errors import InputError
from optiml.core.records import Card

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

CARDS = {
    card.name: card
    for card in (
        Card("T4", (7, 5), 40, 1.59, 320, 16 * GIB, 4 * MIB, 64 * KIB, 64 * KIB, 1024, 16),
        Card("A100", (8, 0), 108, 1.41, 2039, 80 * GIB, 40 * MIB, 164 * KIB, 163 * KIB, 2048, 32),
        Card("A10", (8, 6), 72, 1.70, 600, 24 * GIB, 6 * MIB, 100 * KIB, 99 * KIB, 1536, 16),
        Card("RTX3090", (8, 6), 82, 1.70, 936, 24 * GIB, 6 * MIB, 100 * KIB, 99 * KIB, 1536, 16),
        Card("L4", (8, 9), 58, 2.04, 300, 24 * GIB, 48 * MIB, 100 * KIB, 99 * KIB, 1536, 24),
        Card("L40S", (8, 9), 142, 2.52, 864, 48 * GIB, 96 * MIB, 100 * KIB, 99 * KIB, 1536, 24),
        Card("RTX4090", (8, 9), 128, 2.52, 1008, 24 * GIB, 72 * MIB, 100 * KIB, 99 * KIB, 1536, 24),
        Card("H100", (9, 0), 132, 1.98, 3352, 80 * GIB, 50 * MIB, 228 * KIB, 227 * KIB, 2048, 32),
        Card("H200", (9, 0), 132, 1.98, 4814, 140 * GIB, 60 * MIB, 228 * KIB, 227 * KIB, 2048, 32),
    )
}


def card_named(name: str) -> Card:
    key = name.upper().replace("NVIDIA", "").replace("GEFORCE", "").replace(" ", "")
    if key not in CARDS:
        raise InputError(f"gpu={name!r} is not a card that OptiML knows. Choose one of: {', '.join(CARDS)}.")
    return CARDS[key]
