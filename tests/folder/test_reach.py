"""What is out of reach: all outside the folder, and what it hides."""

import os
import random
import subprocess

import pytest

import sergent as sg
from tests.folder.disk import change, fill, on_disk, opened


@pytest.fixture
def notes(root):
    fill(root.parent, {"outside/secret": "secret"})
    (root / "link").symlink_to(root.parent / "outside")
    (root / "file-link").symlink_to(root.parent / "outside/secret")
    (root / "dangling").symlink_to(root.parent / "outside/new")
    hidden = {
        ".env": "secret",
        "build/out": "secret",
        ".git/config": "secret",
        "sub/.git": "secret",
    }
    return opened(root, hidden | {".gitignore": ".env\nbuild/\n*.log\n", "sub/a": "a"})


@pytest.mark.parametrize(
    "path",
    [
        *("../outside/secret", "sub/../../outside/secret", "{outside}/secret", "sub/../.env"),
        *("link/secret", "link/new", "file-link", "dangling", "sub//a", "./sub/a", "sub/a/", ""),
        *(".env", "sub/.env", "build/out", "build/new", "new.log", "a\0"),
        *(".git/config", ".GIT/config", ".git./hooks/x", "sub/.git", ".sergent/history.db"),
    ],
)
def test_it_can_be_neither_read_nor_written(notes, root, path):
    path = path.format(outside=root.parent / "outside")
    assert path not in notes.read().scene.files
    with pytest.raises(sg.Reject):
        change(notes, {path: "written"})
    assert on_disk(root.parent / "outside") == {"secret": b"secret"}


def test_nor_listed_or_searched(notes):
    files = notes.read().scene.files
    assert list(files) == [".gitignore", "sub/a"] and 7 not in files
    for top in ("link", "build", ".git", "..", "sub/..", "/"):
        assert not files.find({"key": sg.Range(min=f"{top}/", max=f"{top}/~")})
    assert not files.find({"text": sg.Contains("secret")})


@pytest.mark.parametrize(
    "texts",
    [{".gitignore": ""}, {".gitignore": None}, {"sub/.gitignore": "!.env"}, {"sub/.GitIgnore": ""}],
)
def test_no_commit_changes_what_is_ignored(notes, texts):
    with pytest.raises(sg.Reject, match="read-only here"):
        change(notes, texts)


def test_a_directory_that_becomes_a_link_before_the_commit_is_not_followed(notes, root):
    with pytest.raises(sg.Reject, match="link"), notes.edit() as draft:
        draft.scene.files["later/new"] = "written"
        (root / "later").symlink_to(root.parent / "outside")
    assert on_disk(root.parent / "outside") == {"secret": b"secret"}


def test_a_write_does_not_go_through_a_hard_link(notes, root):
    os.link(root.parent / "outside/secret", root / "twin")
    change(notes, {"twin": "written"})
    assert on_disk(root.parent / "outside") == {"secret": b"secret"}


def test_a_home_that_is_a_link_is_refused(root, tmp_path):
    (root / ".sergent").symlink_to(tmp_path)
    with pytest.raises(sg.Failure, match="is a link"):
        opened(root)


@pytest.mark.parametrize(
    "rules", [b"\xef\xbb\xbf.env\r\n", b"\n# caf\xe9\n[\n[a-Z]*.tmp\n\\\n.env  \n"]
)
def test_a_gitignore_as_people_save_it_binds_at_once(root, rules):
    notes = opened(root, {".env": "secret"})
    assert ".env" in notes.read().scene.files
    fill(root, {".gitignore": rules})
    assert list(notes.read().scene.files) == [".gitignore"]


def test_the_rules_of_the_repository_around_it_bind(root):
    fill(root.parent, {".git/info/exclude": "mine\n", ".gitignore": ".env\n/notes/draft\nnotes/\n"})
    notes = opened(root, {".env": "", "draft": "", "mine": "", "a": ""})
    assert list(notes.read().scene.files) == ["a"]


def test_so_do_those_of_a_linked_worktree_and_of_a_repository_within(root):
    main = {"main/.git/info/exclude": "*.key\n", "main/.git/worktrees/n/commondir": "../..\n"}
    fill(root.parent, main | {"notes/.git": "gitdir: ../main/.git/worktrees/n\n"})
    notes = opened(root, {"a.key": "", "sub/.git/info/exclude": "b\n", "sub/b": "", "b": ""})
    assert list(notes.read().scene.files) == ["b"]


@pytest.mark.parametrize("seed", range(4))
def test_it_hides_just_what_git_ignores(root, seed):
    chance, names = random.Random(seed), ["a", "b", "a.log", "c d", "#e"]
    parts = [*names, "*", "**", "*.log", "?", "[ab]", "a*", "[[:alpha:]]", "\\#e"]
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    directories = ["", "a/", "a/a/", "a/b/", "b/", "b/a.log/"]
    paths = [d + n for d in directories for n in names if f"{d}{n}/" not in directories]
    notes = opened(root, dict.fromkeys(paths, ""))

    def pattern():
        glob = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/", "!/"]) + glob + chance.choice(["", "", "/"])

    for _ in range(40):
        rules = {f"{d}.gitignore": "\n".join(pattern() for _ in range(3)) for d in ("", "a/")}
        fill(root, rules)
        listing = ["git", "-c", "core.excludesFile=", "ls-files", "-oz", "--exclude-standard"]
        kept = subprocess.check_output(listing, cwd=root, text=True).split("\0")[:-1]
        assert list(notes.read().scene.files) == sorted(kept), rules
        files = notes.read().scene.files
        assert {path for path in paths if path in files} == {*kept} - {*rules}, rules
