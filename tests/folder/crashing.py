"""A commit of twenty files, in a child process that is killed ahead of one of its steps."""

import itertools
import os
import signal

from sergent.stores.folder.journal import Journal
from tests.folder.disk import change, opened

START = {
    **{f"edited/{n}.md": f"old {n}\n" for n in range(10)},
    **{f"gone/{n}/a.md": f"gone {n}\n" for n in range(5)},
}
TEXTS = {
    **{f"edited/{n}.md": f"new {n}\n" for n in range(10)},
    **{f"gone/{n}/a.md": None for n in range(5)},
    **{f"made/{n}/a.md": f"made {n}\n" for n in range(5)},
}
NONE = {path: text.encode() for path, text in START.items()}
ALL = {path: text.encode() for path, text in TEXTS.items() if text}
_STEPS = ("replace", "link", "unlink", "mkdir", "rmdir", "chmod", "fsync")


def before_each_step(call, patch=setattr):
    """Of all that the journal does to the disk."""

    def stepping(real):
        return lambda *arguments: call() or real(*arguments)

    module = type(os)("os")
    vars(module).update(vars(os), **{name: stepping(getattr(os, name)) for name in _STEPS})
    patch(__import__(Journal.__module__, fromlist=["os"]), "os", module)


def is_killed(step, work):
    """Whether the child had that many steps to take."""
    if not (child := os.fork()):
        try:
            steps = itertools.count()
            before_each_step(lambda: next(steps) == step and os.kill(os.getpid(), signal.SIGKILL))
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def commit(root, **options):
    return change(opened(root, **options), TEXTS)
