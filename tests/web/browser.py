"""The demo in a process of its own, and Chromium to look at it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

from tests.needs import ROOT, missing

expect.set_options(timeout=30_000)


class Demo:
    def __init__(self, database):
        self.database = database
        self.port = 0

    def start(self):
        command = [sys.executable, "-um", "tests.web.demo_server", self.database, str(self.port)]
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", self.process.stdout.readline())[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def kill(self):
        self.process.kill()
        self.process.communicate()


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing("chromium is not on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[*quiet, offline], chromium_sandbox=os.geteuid() != 0
        )


def press(page, name):
    page.bring_to_front()  # a tab behind is drawn once a second, and a click waits for that
    page.get_by_role("button", name=name, exact=True).click()


def ask(page, request):
    page.get_by_label("Request").fill(request)
    press(page, "Ask")


def titles(page, column):
    return page.get_by_role("region", name=column, exact=True).locator(".card .title")


def expect_revision(page, revision):
    expect(page.locator("#connection")).to_have_text(f"Live · revision {revision}")
