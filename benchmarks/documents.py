"""What a commit to a large Text or a large Folder costs, beside one to a small one."""

import contextlib
import itertools
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

import sergent as sg
from benchmarks.interleave import report
from sergent.stores import Folder, SqlStore
from sergent.toolkits import for_folder

Timed = Callable[[], float]
"""It makes one commit, and gives the seconds that it took by the clock, waits for the disk too."""


class Document(BaseModel):
    text: sg.Text


def prose(size: int, chance: random.Random) -> str:
    words = [f"w{number}" for number in range(5000)]
    lines = (" ".join(chance.choices(words, k=12)) for _ in range(size // 50))
    return "\n".join(lines)[:size]


def keystrokes(size: int, *, with_typing: bool = False, **stored: object) -> Timed:
    """The application makes the new string. That is timed only `with_typing`."""
    chance = random.Random(size)
    text = prose(size, chance)
    document = sg.SharedSceneAuthority(Document(text=text), **stored)

    def commit() -> float:
        nonlocal text
        at, start = chance.randrange(len(text)), time.perf_counter()
        text = f"{text[:at]}x{text[at:]}"
        start = start if with_typing else time.perf_counter()
        with document.edit() as draft:
            draft.scene.text = text
        seconds = time.perf_counter() - start
        assert document.read().scene.text == text
        return seconds

    return commit


def file_commits(root: Path, count: int) -> dict[str, Timed]:
    """All the files are in one directory, which is the worst case for new names."""
    root.mkdir()
    for number in range(count):
        (root / f"{number}.md").write_text("The count is 0.\n")
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    notes, kit = sg.SharedSceneAuthority(Folder(root), policy="rebase"), for_folder()
    write_file, numbers = kit.operations[0], itertools.count(count)

    def commit(path: Callable[[int], str]) -> float:
        number, start = next(numbers), time.perf_counter()
        sg.apply_blocking(kit, notes, [write_file(path=path(number), text=f"{number}\n")])
        seconds = time.perf_counter() - start
        assert (root / path(number)).read_text() == f"{number}\n"
        return seconds

    return {
        "a changed file": lambda: commit(lambda number: f"{number % 50}.md"),
        "a new file": lambda: commit(lambda number: f"{number}.md"),
    }


def compare(what: str, sides: Mapping[str, Timed], rounds: int, at_most: float | None) -> bool:
    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, commit in sides.items():
            samples[name] += [commit() for _ in range(10)]
    small, large = (statistics.median(times) * 1e3 for times in samples.values())
    label = f"{what}, {' / '.join(reversed(sides))}: {large:.3f} / {small:.3f} ms"
    if at_most is None:
        print(f"{label:<66}{large / small:8.2f}")
    return at_most is None or report(label, large / small, at_most=at_most)


def hostile_diffs() -> None:
    chance, size = random.Random(0), 1_000_000
    makers = {
        "unrelated prose": lambda: prose(size, chance),
        "two words, in one line": lambda: " ".join(chance.choices("ab", k=size // 2)),
        "lines that are all alike": lambda: "".join(
            f"a b c {chance.random()}\n" for _ in range(size // 25)
        ),
        "two lines": lambda: "\n".join(chance.choices("ab", k=size // 2)),
        "Chinese, in one line": lambda: "".join(chance.choices("天气很好", k=size)),
    }
    for name, make in makers.items():
        document, other = sg.SharedSceneAuthority(Document(text=make())), make()
        seen, seconds = document.read(), []
        for text in (other, f"{seen.scene.text} more"):  # the second has to be merged
            start = time.process_time()
            with contextlib.suppress(sg.Conflict), document.edit(seen) as draft:
                draft.scene.text = text
            seconds.append(time.process_time() - start)
        print(f"1M characters, {name}: {seconds[0]:.2f} s to replace, {seconds[1]:.2f} s to merge")


def main() -> bool:
    sizes, met = {"10 KB": 10_000, "1 MB": 1_000_000}, []
    met.append(compare("in memory", {n: keystrokes(size) for n, size in sizes.items()}, 50, 5))
    typing = {name: keystrokes(size, with_typing=True) for name, size in sizes.items()}
    compare("with making the string", typing, 50, None)
    with TemporaryDirectory() as scratch, SqlStore(f"sqlite:///{scratch}/texts.db") as store:
        stored = {n: keystrokes(size, name=n, store=store) for n, size in sizes.items()}
        met.append(compare("on SQLite", stored, 50, 5))
        folders = {f"{n:,}": file_commits(Path(scratch, str(n)), n) for n in (50, 50_000)}
        for what in ("a changed file", "a new file"):
            met.append(compare(what, {n: each[what] for n, each in folders.items()}, 5, 2))
    hostile_diffs()
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
