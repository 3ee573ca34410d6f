"""The short cuts that are taken to build a large value change nothing else."""

import gc
import os
import threading

import pytest

from sergent.scene.gc_pause import collector_paused
from sergent.scene.pages import NO_PAGES, PAGE_SIZE
from sergent.scene.shapes import ABSENT


@pytest.mark.parametrize("size", [PAGE_SIZE + 1, 2 * PAGE_SIZE, 5 * PAGE_SIZE + 7])
@pytest.mark.parametrize("key_of", [str, lambda number: 7 * (1000 - number)])
def test_pages_made_at_once_are_like_those_made_row_by_row(size, key_of):
    rows = {key_of(number): [number] for number in range(size)}
    at_once, by_row = NO_PAGES.updated(rows), NO_PAGES
    for key, row in rows.items():
        by_row = by_row.updated({key: row})
    assert (at_once._pages, at_once._index) == (by_row._pages, by_row._index)
    assert at_once.largest == by_row.largest

    edits = {key_of(size + number): [] for number in range(300)}
    rows |= edits
    del rows[key_of(3)]
    later = at_once.updated(edits | {key_of(3): ABSENT})
    assert list(later.items()) == list(rows.items())
    assert list(later.values()) == [later[key] for key in rows]


def test_the_collector_resumes_when_the_first_pause_ends_even_by_an_error():
    with pytest.raises(KeyError), collector_paused():
        with collector_paused():
            assert not gc.isenabled()
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


@pytest.mark.parametrize("has_frozen", [False, True])
def test_what_is_built_in_a_pause_is_old_at_once(has_frozen):
    early = []
    if has_frozen:
        gc.freeze()
    try:
        with collector_paused():
            built = []
        old = set(map(id, gc.get_objects(2)))
        assert (id(built) in old, id(early) in old) == (True, not has_frozen)
    finally:
        gc.unfreeze()


def test_a_collector_that_the_program_turned_off_stays_off():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_forked_during_another_threads_pause_has_its_collector():
    paused, release = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            paused.set()
            release.wait()

    (thread := threading.Thread(target=pause)).start()
    try:
        paused.wait()
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
    finally:
        release.set()
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
