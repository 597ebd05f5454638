"""Headless Chromium, with pages that note whatever goes wrong in them."""

import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        raise RuntimeError("this needs chromium on the PATH; on Debian, apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def watched_page(browser, allowed, **options):
    """Fails at its end if the console showed an error, or if anything was asked for that is not under `allowed`."""
    faults = []

    def refuse(route):
        faults.append(f"a request for {route.request.url}")
        route.abort()

    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options) as context:
        context.route(lambda url: not url.startswith(allowed), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(f"{line.text} {line.location}") if line.type == "error" else None)
        yield page
    assert not faults, faults


def picture(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def is_dark(page):
    red = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor.match(/\\d+/)[0]")
    return int(red) < 128


def assert_usable(page):
    """In both themes, on a desktop and on a phone: axe-core finds no fault, and nothing is off the screen's edge."""
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for theme, width in ("light", 1280), ("dark", 390):
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": width, "height": 800})
        results = Axe().run(page)
        assert results.violations_count == 0, results.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
