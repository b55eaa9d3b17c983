from types import SimpleNamespace

import pytest

from utils import heap


@pytest.mark.skipif(not heap.GLIBC, reason="no glibc")
def test_only_growth_is_trimmed_and_never_what_an_update_needs(monkeypatch):
    trimmed, ours = [], heap.Heap()
    monkeypatch.setattr(heap.GLIBC, "malloc_trim", lambda _: trimmed.append(update))
    for update, slacks in enumerate([5, 5, 5.9, 6.1, 7.5, 7.5, 9]):  # noqa: B007 (the lambda reads it)
        monkeypatch.setattr(ours.process, "memory_info", lambda s=slacks: SimpleNamespace(rss=s * heap.SLACK))
        ours.release()
        ours.after_update()
    assert trimmed == [3, 6] and len(set(ours.held)) == len(heap.CACHED_BLOCKS)
    ours.release()
