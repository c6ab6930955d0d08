"""Which candidates the GPU is spared."""

from optiml.records import Savings
from optiml.search.state import Search


def savings(search: Search) -> Savings:
    return Savings(sum(node.status == "skipped" for node in search.nodes))
