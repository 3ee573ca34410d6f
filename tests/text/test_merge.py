"""The three-way merge, and the diff beneath it."""

import contextlib
import random
import re

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from sergent.scene.text import aligning
from sergent.scene.text.ends import trimmed
from sergent.scene.text.merging import Overlap, merge
from sergent.scene.text.regions import word_regions
from sergent.scene.text.splices import spliced, splices_between
from tests.text.docs import LONG


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("one two three", "1 two three", "one two 3", "1 two 3"),
        ("100 200", "900 200", "100 205", "900 205"),
        ("a\nb\nc\n", "A\nb\nc\n", "a\nB\nc\n", "A\nB\nc\n"),
        ("the dog runs", "the big dog runs", "a dog runs", "a big dog runs"),
        ("one two three four", "two three four", "one two three", "two three"),
        (
            "One two. Three four.",
            "One two.\n\nThree four.",
            "1 two. Three 4.",
            "1 two.\n\nThree 4.",
        ),
        ("a b c\nd e f\n", "a b c d e f\n", "x b c\nd e z\n", "x b c d e z\n"),
        (
            "The alpha ships in May.\n\nSupport ends after two years.\n",
            "Welcome.\n\nThe alpha ships in early May.\n\nSupport ends after three years.\n",
            "The beta ships in May.\n\nSupport ends after two years.\n",
            "Welcome.\n\nThe beta ships in early May.\n\nSupport ends after three years.\n",
        ),
        ("a,b,c", "x,b,c", "a,b,z", "x,b,z"),
        ("f(x, y)", "g(x, y)", "f(x, z)", "g(x, z)"),
        (
            "今天天气很好我们去公园",
            "明天天气很好我们去公园",
            "今天天气很好我们去学校",
            "明天天气很好我们去学校",
        ),
        ("わたしはねこがすき", "あなたはねこがすき", "わたしはいぬがすき", "あなたはいぬがすき"),
        ("a\r\nb\r\nc", "x\r\nb\r\nc", "a\r\nb\r\nz", "x\r\nb\r\nz"),
    ],
)
def test_changes_to_different_words_are_merged(base, ours, theirs, merged):
    assert merge(base, ours, theirs) == merge(base, theirs, ours) == merged


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ("Pay 100 now", "Pay 900 now", "Pay 105 now"),
        ("Pay 1,000.50 now", "Pay 2,000.50 now", "Pay 1,000.75 now"),
        ("on 2027-01-30", "on 2027-02-28", "on 2028-01-30"),
        ("Pay 100", "Pay -100", "Pay 105"),
        ("付一百二十元", "付九百二十元", "付一百二五元"),
        ("किताबें", "कीताबें", "किताबों"),
        ("cafe\u0301s", "kafe\u0301s", "cafe\u0301z"),
        ("3万5千", "4万5千", "3万8千"),
        ("၁၀၀", "၉၀၀", "၁၀၅"),
        (
            "Ann owes 10 now.\nBo owes 10 now.\n",
            "Ann owes 99 now.\nBo owes 10 now.\n",
            "Bo owes 10 now, too.\n",
        ),
        (
            "Ann owes 10 x\nBo owes 10 x\n",
            "Ann owes 99 x\nBo owes 10 x\n",
            "Bo owes 10 x y\nCy owes 10 x\n",
        ),
        ("- [ ] milk\n", "- [ ] jam\n- [ ] oat milk\n", "- [x] milk\n"),
        ("stock 10", "stock 9", "stock 9"),
        ("a b", "a x b", "a y b"),
        ("", "ours", "theirs"),
        ("keep one two keep", "keep keep", "keep one and two keep"),
        ("- [ ] old\n", "- [ ] new\n- [ ] old\n", "- [x] old\n"),
        (
            "Hello there, the world waits",
            "Goodbye to all the people here",
            "Hello there, a world waits",
        ),
    ],
)
def test_changes_that_overlap_or_touch_are_not(base, ours, theirs):
    for one, other in ((ours, theirs), (theirs, ours)):
        with pytest.raises(Overlap):
            merge(base, one, other)


@st.composite
def edited(draw, words, side):
    """Each word is unlike any other, so what became of it can be told."""
    places = st.sets(st.integers(0, len(words)), max_size=3)
    deleted, inserted = draw(places), draw(places)
    result = []
    for place, word in enumerate([*words, None]):
        result += [f"{side}{place} "] * (place in inserted)
        result += [word] * (word is not None and place not in deleted)
    return result


@settings(max_examples=500)
@given(st.data(), st.lists(st.sampled_from([" ", " ", "\n", ". "]), min_size=1, max_size=40))
def test_a_merge_keeps_both_sides_insertions_and_deletions_or_conflicts(data, gaps):
    words = [f"w{place}{gap}" for place, gap in enumerate(gaps)]
    ours, theirs = data.draw(edited(words, "ours")), data.draw(edited(words, "theirs"))
    try:
        merged = merge(*map("".join, (words, ours, theirs)))
    except Overlap:
        event("conflict")
        assert ours != words != theirs
        return
    wanted = [
        each for each in {*ours, *theirs} if each not in words or (each in ours and each in theirs)
    ]
    found = re.findall(r"\w+", merged)
    assert sorted(found) == sorted(each.strip(". \n") for each in wanted)
    assert len(merged) == len("".join(wanted))
    for side in (ours, theirs):  # and each side's order
        own = re.findall(r"\w+", "".join(side))
        assert [each for each in found if each in own] == [each for each in own if each in found]


def test_changes_that_are_lines_apart_always_merge():
    chance, lines = random.Random(1), LONG.splitlines(keepends=True)[:300]
    for _ in range(100):
        sides = [[*lines], [*lines], [*lines]]
        for place in chance.sample(range(0, 300, 3), 12):
            line = chance.choice(["", f"New {place}\n{lines[place]}", lines[place].upper()])
            sides[chance.randrange(2)][place] = sides[2][place] = line
        ours, theirs, both = map("".join, sides)
        assert merge("".join(lines), ours, theirs) == both


def test_a_tick_never_lands_on_another_item():
    chance, merged = random.Random(3), 0
    for _ in range(1000):
        items = [f"- [ ] buy item{n} today\n" for n in range(chance.randint(1, 5))]
        ticked, theirs = chance.randrange(len(items)), [*items]
        ours = [each.replace("[ ]", "[x]") if n == ticked else each for n, each in enumerate(items)]
        edited = chance.randrange(len(theirs))
        theirs[edited] = theirs[edited].replace(
            *chance.choice([("today", "soon"), ("today", "today (2, or so)")])
        )
        if chance.random() < 0.5:
            theirs.insert(chance.randint(0, len(theirs)), "- [ ] buy more today\n")
        elif len(theirs) > 1:
            del theirs[chance.randrange(len(theirs))]
        with contextlib.suppress(Overlap):
            [line] = re.findall(r".*\[x\].*", merge(*map("".join, (items, ours, theirs))))
            merged += 1
            assert f"item{ticked}" in line
    assert merged > 500


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 400), st.text("ab", max_size=400))),
    st.sampled_from([LONG[:3000], "ab" * 1500]),
)
def test_splices_take_a_text_to_its_edited_self_and_back(edits, old):
    new = old
    for at, removed, inserted in edits:
        new = new[:at] + inserted + new[at + removed :]
    if sides := splices_between(old, new):
        assert spliced(old, *sides) == new and spliced(new, *sides[::-1]) == old


TEXTS = st.text("ab \n.1好\r\ud800", max_size=40)


@settings(max_examples=300)
@given(TEXTS, TEXTS)
def test_the_regions_take_any_text_to_any_other(old, new):
    found = word_regions(old, new)
    removed = [(each.start, old[each.start : each.stop]) for each in found]
    inserted = [(each.new_start, new[each.new_start : each.new_stop]) for each in found]
    assert spliced(old, removed, inserted) == new and spliced(new, inserted, removed) == old


@pytest.mark.parametrize("at", [0, 1, 32_767, 32_768, 32_769, 65_536, 99_999])
def test_common_ends_are_found_across_chunks(at):
    old = "a" * 100_000
    assert trimmed(old, f"{old[:at]}é{old[at + 1 :]}") == (at, at + 1, at, at + 1)


def test_far_apart_changes_to_a_text_of_very_many_lines_are_small_splices():
    old = "".join(f"{number}\n" for number in range(100_000))
    removed, inserted = splices_between(old, f"first\n{old}last\n".replace("\n50000\n", "\n"))
    assert [text for _, text in removed] == ["", "\n50000", ""]
    assert [text for _, text in inserted] == ["first\n", "", "\nlast"]


def test_past_its_effort_a_diff_is_one_larger_splice(monkeypatch):
    chance = random.Random(2)
    old, new = (LONG + " ".join(chance.choices("ab", k=2000)) + LONG for _ in range(2))
    assert len(word_regions(old, new)) > 10
    monkeypatch.setattr(aligning, "EFFORT", 10_000)
    assert len(word_regions(old, new)) == 1
    monkeypatch.setattr("sergent.scene.text.splices._SCANS", 0)
    removed, inserted = splices_between(old, new)
    assert len(removed) == 1 and spliced(old, removed, inserted) == new
