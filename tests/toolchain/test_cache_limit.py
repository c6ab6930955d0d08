import os
import time

from optiml.toolchain import cache


def test_the_least_recently_used_builds_go_when_the_cache_is_full_but_none_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIML_CACHE", str(tmp_path))
    folders = {}
    for hours in (0, 1, 10, 20, 400):
        folders[hours] = cache.cached_folder(hours, lambda to: (to / "a.o").write_bytes(bytes(100)))
        os.utime(folders[hours], (time.time() - 3600 * hours,) * 2)
    for most_bytes, kept in ((1000, [0, 1, 10, 20]), (300, [0, 1, 10]), (0, [0, 1])):
        cache.prune(most_bytes)
        assert [hours for hours, folder in folders.items() if folder.exists()] == kept
