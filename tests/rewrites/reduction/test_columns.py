import numpy as np

from tests.rewrites.reduction.running import assert_agree, blank, kernel, normal
from tests.rewrites.support import assert_golden, refusal, rewritten

COLUMNS = "lanes_per_column"
SHAPES = ((1, 1), (3, 70), (64, 9), (301, 17))


def test_threads_along_y_share_a_column_and_update_it_in_place():
    source = kernel("columns")
    new = rewritten(source, COLUMNS, {"rows": 256, "cols": 4096}, {"width": 8, "lanes": 16, "packs": 4})
    assert_golden("lanes_per_column", source, new)
    assert_agree(source, new, *([np.round(normal(r * c)), blank(c), blank(c, np.int32), r, c] for r, c in SHAPES))


def test_few_tall_columns_are_split_across_blocks():
    source, settings = kernel("tall_columns"), {"width": 32, "lanes": 4, "packs": 2, "slices": 3}
    new = rewritten(source, COLUMNS, {"rows": 1 << 18, "cols": 32}, settings)
    assert "cudaMallocAsync(&workspace" in new
    assert_agree(source, new, *([normal(r * c), blank(c), r, c] for r, c in SHAPES))


def test_contiguous_rows_are_not_columns():
    assert "contiguous rows" in refusal(kernel("row_exponentials"), COLUMNS, {"rows": 4096, "cols": 4096})


def test_columns_that_would_miss_a_barrier_are_left_alone():
    source = kernel("columns").replace("if (c < cols) {", "if (c < cols && c % 3) {")
    assert "barriers" in refusal(source, COLUMNS, {"rows": 4096, "cols": 4096})
