import pytest

from optiml.search import fold
from tests.search.landscape import Landscape, explore


@pytest.mark.parametrize("seed", range(4))
def test_what_was_tuned_from_a_wrong_program_is_never_listed_as_valid(seed):
    landscape = Landscape(seed)
    landscape.wrong = {landscape.good[0]}  # only the full check sees it
    search, entries = explore(landscape, slots=4, candidates=60)
    failed = [node for node in search.nodes if node.status == "failed" and node.children]
    assert failed
    assert not [each.id for node in failed for each in node.subtree() if each.status == "valid"]
    assert any("builds on candidate" in each.reason for node in failed for each in node.children)
    assert [node.status for node in fold.replay(entries).nodes] == [node.status for node in search.nodes]
