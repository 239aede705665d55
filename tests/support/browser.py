"""A pytest plugin with headless Chromium."""

import os

import pytest

from tests.support import monitoring as tools
from tests.support.kafka import wait_until

QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
_TEXTS = "return [...document.querySelectorAll(arguments[0])].map(at => at.textContent.replace(/\\s+/g, ' ').trim())"
_OUT_OF_BOUNDS = """
const wide = [...document.querySelectorAll("body *")].filter(at => at.getBoundingClientRect().right > innerWidth);
const foreign = performance.getEntriesByType("resource").filter(at => !at.name.startsWith(location.origin));
return [...wide.map(at => at.outerHTML.slice(0, 80)), ...foreign.map(at => at.name)];
"""


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = tools.program("chromium", "chromium-browser", "google-chrome")
    as_root = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in [*QUIET.split(), *as_root, "window-size=1320,900"]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(tools.program("chromedriver"))) as browser:
        yield browser


def texts_of(browser, selector):
    return browser.execute_script(_TEXTS, selector)


@pytest.fixture(params=[1320, 360], ids=["desktop", "phone"])
def page(browser, request):
    """The browser at a desktop's width, and at a phone's."""
    size = {"width": request.param, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    yield Page(browser)
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.get("about:blank")
    browser.get_log("browser")


class Page:
    """The console as a reader meets it. Of a report, it reads only the view that is shown."""

    def __init__(self, browser):
        self.browser = browser

    def open(self, url):
        self.browser.get("about:blank")
        self.browser.get(url)
        wait_until(lambda: self.texts(".shown *"), "the view", 10)
        self.check()
        return self

    def check(self):
        """No error, nothing from elsewhere, and nothing beyond the window's edge."""
        assert self.browser.get_log("browser") == []
        assert self.browser.execute_script(_OUT_OF_BOUNDS) == []

    def texts(self, selector):
        return texts_of(self.browser, selector)

    def column(self, number=1):
        return self.texts(f".shown .listing tbody tr:not(.later) td:nth-child({number})")

    def ids(self):
        return self.texts(".shown .listing tbody tr:not(.later) td:first-child a")

    def click(self, text, within="main .shown"):
        links = self.browser.find_elements("css selector", f"{within} a")
        link = links[[text in each for each in self.texts(f"{within} a")].index(True)]
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
        link.click()

    def search(self, text):
        box = self.browser.find_element("id", "q")
        box.clear()
        box.send_keys(text)

    def wait_for(self, read, expected):
        try:
            wait_until(lambda: read() == expected, expected, 20)
        except AssertionError:
            assert read() == expected
        self.check()
