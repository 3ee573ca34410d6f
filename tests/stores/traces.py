"""Lines that other processes leave for a test, which a SIGKILL cannot lose."""

import time


def note(path, line):
    with open(path, "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def noted(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "another process never got that far"
        time.sleep(0.02)
