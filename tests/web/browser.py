"""The demo in a process of its own, and browsers to look at it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
from playwright.sync_api import expect, sync_playwright

from tests.needs import ROOT, missing

expect.set_options(timeout=30_000)

SETTLE_MS = 500  # how long the page keeps a button that has just changed out of reach


class Demo:
    def __init__(self, database):
        self.database = database
        self.port = 0

    def start(self, *model):
        command = [sys.executable, "-um", "tests.web.demo_server", self.database, str(self.port)]
        self.process = subprocess.Popen(
            [*command, *model], cwd=ROOT, stdout=subprocess.PIPE, text=True
        )
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", self.process.stdout.readline())[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def release(self):
        """Lets the model answer the request that it holds."""
        Path(f"{self.database}.released").touch()

    def call(self, path, body=None):
        """What another client of the server does: a GET, or with a body a POST."""
        method = "GET" if body is None else "POST"
        with httpx2.Client(trust_env=False, verify=False, timeout=30) as client:
            answer = client.request(method, f"{self.url}api/{path}", json=body)
        return answer.raise_for_status().json()

    def edit(self, call, **operands):
        return self.call("edits", {"operations": [{"call": call, **operands}]})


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


@contextlib.contextmanager
def firefox():
    """A stock Firefox, driven over WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        missing("firefox is not on PATH")
    offline = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}
    still = {"ui.prefersReducedMotion": 1}  # which its driver cannot ask for
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=offline | still
        )


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def settled(within, name):
    """A button, with the page's clock put forward so that a test need not wait for it."""
    found = button(within, name)
    found.page.bring_to_front()  # a tab behind is drawn once a second, and a click waits for that
    expect(found).to_be_visible()
    found.page.clock.fast_forward(SETTLE_MS)
    return found


def press(within, name):
    settled(within, name).click()


def ask(page, request):
    page.get_by_label("Request").fill(request)
    press(page, "Ask")


def titles(page, column):
    return page.get_by_role("region", name=column, exact=True).locator(".card .title")


def expect_revision(page, revision):
    expect(page.locator("#connection")).to_have_text(f"Live · revision {revision}")
