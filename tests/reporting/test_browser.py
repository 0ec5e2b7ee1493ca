"""Reports and the live lesson in headless Chromium. Screenshots are left in build/screenshots."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.reporting.test_reports import NAME, write_reports_with_markup

ROOT = Path(__file__).parents[2]
LESSON = ROOT / "examples" / "lesson.py"
TIMEOUT_MILLISECONDS = 120_000  # milliseconds: the first solve on a machine compiles its solver


@pytest.fixture
def page():
    """A tab that can reach this machine only."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        tab = browser.new_page(viewport={"width": 1200, "height": 900})
        tab.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), lambda route: route.abort())
        yield tab
        browser.close()


@pytest.fixture
def screenshot(page):
    output_directory = ROOT / "build" / "screenshots"
    return lambda name: page.screenshot(path=output_directory / f"{name}.png", full_page=True)


def test_report_opens_offline_in_browser(tmp_path, page, screenshot):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for file, count in zip(write_reports_with_markup(tmp_path)[0], (7, 3), strict=True):
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == count
        assert page.get_by_role("cell", name=NAME, exact=True).is_visible()
        screenshot(file.stem)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.fixture
def lesson(page, tmp_path):
    pytest.importorskip("marimo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    command = [sys.executable, "-m", "marimo", "run", LESSON, "--headless", "--host", address[0], "--port"]
    environment = os.environ | {"MARIMO_SKIP_UPDATE_CHECK": "1"}
    with subprocess.Popen([*command, str(address[1])], env=environment, cwd=tmp_path) as server:
        try:
            for _ in range(TIMEOUT_MILLISECONDS // 200):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(address):
                        break
                time.sleep(0.2)
            page.set_default_timeout(TIMEOUT_MILLISECONDS)
            page.set_viewport_size({"width": 1200, "height": 3600})
            page.goto("http://{}:{}".format(*address))
            yield page
        finally:
            server.kill()


def test_lesson_solves_again_after_each_control(lesson, screenshot):
    def pictures():
        return lesson.locator("img[src^='data:image/png']")

    def move(control, key, words, picture):
        before = pictures().nth(picture).get_attribute("src")
        control.press(key)
        lesson.get_by_text(words).first.wait_for()
        pictures().nth(picture).and_(lesson.locator(f"img:not([src='{before}'])")).wait_for()

    lesson.get_by_text("Certified optimal").wait_for()
    pictures().nth(3).wait_for()
    screenshot("lesson")
    budget, lam, C, gamma = lesson.get_by_role("slider").all()
    move(budget, "End", "Budget 4.5 has the multiplier λ = 0 (optimal", 0)
    move(budget, "Home", "Budget 0.25", 0)
    move(lesson.get_by_role("radio", name="L1"), "Space", "Budget 0.25", 0)
    move(lam, "ArrowRight", "λ = 50 spends", 1)
    move(C, "ArrowRight", "minimize 10·Σ", 2)
    move(gamma, "ArrowRight", "exp(−3·", 2)
    move(lesson.get_by_role("radio", name="cubic"), "Space", "(3·xᵀx′ + 1)^3", 2)
    assert lesson.get_by_text("Certified optimal").is_visible() and pictures().count() == 4
    screenshot("lesson-moved")
