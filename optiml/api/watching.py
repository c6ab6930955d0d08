"""What a search shows while it runs, when it is called from Python."""

from collections.abc import Callable

from optiml.result import Result
from optiml.search.state import Search


def watched(sitting: Callable[[Callable[[Search, float], None]], Result]) -> Result:
    return sitting(lambda search, now: None)
