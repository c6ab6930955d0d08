"""clang says what code means: its declarations, kernel instances, launches, layouts, and what reaches what."""

from optiml.source.clang.client import layouts, parse, parse_file
from optiml.source.clang.closure import Reach, reach
from optiml.source.clang.facts import Declaration, Field, Instance, LaunchSite, Layout, Place, TranslationUnit

__all__ = [
    "Declaration",
    "Field",
    "Instance",
    "LaunchSite",
    "Layout",
    "Place",
    "Reach",
    "TranslationUnit",
    "layouts",
    "parse",
    "parse_file",
    "reach",
]
