"""Chromium on the dashboard, driven as an operator would drive it."""

import contextlib
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from rig.waiting import until

needs_chromium = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="chromium and chromedriver are not on the PATH",
)

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)


class Page:
    def __init__(self, driver):
        self.driver = driver

    def text(self, selector):
        """Of the visible elements that match."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((one) => one.checkVisibility()).map((one) => one.innerText).join("\\n")"""
        return self.driver.execute_script(script, selector)

    def sees(self, selector, words):
        until(lambda: words in self.text(selector), what=lambda: self.text("body"))

    def settles(self, read, expected):
        """The page is drawn in parts, and again whenever the connection has been silent."""
        until(lambda: read() == expected, what=read)

    def find(self, selector):
        return until(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[0]

    def press(self, label, within="body"):
        self.click(f"{within} button:enabled", label)

    def click(self, selector, label=None):
        """Aims and clicks in one go, as an update in between could move or replace the target."""
        script = """const [selector, label] = arguments;
            const target = [...document.querySelectorAll(selector)]
                .find((one) => one.checkVisibility() && (!label || one.innerText === label));
            if (!target) return false;
            target.scrollIntoView({block: "nearest"});
            const {x, y, width, height} = target.getBoundingClientRect();
            const hit = document.elementFromPoint(x + width / 2, y + height / 2);
            if (!target.contains(hit)) return false;
            target.focus();
            target.click();
            return true"""
        until(
            lambda: self.driver.execute_script(script, selector, label),
            what=lambda: f"no uncovered {selector} {label!r} in: {self.text('body')}",
        )

    def attribute(self, selector, name):
        script = "return document.querySelector(arguments[0])?.getAttribute(arguments[1])"
        return until(lambda: self.driver.execute_script(script, selector, name))

    def enter_token(self, token):
        self.find("dialog input[type=password]").send_keys(token)
        self.press("Unlock", "dialog")

    @contextlib.contextmanager
    def screen(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        try:
            yield
        finally:
            self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def cut_off(self, selector):
        """The text of those that match and do not fit their box, or their parent's width."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((one) => one.scrollHeight > one.clientHeight + 2
                || one.scrollWidth > Math.min(one.clientWidth, one.parentNode.clientWidth) + 2)
            .map((one) => one.innerText)"""
        return self.driver.execute_script(script, selector)

    def smallest_text_px(self):
        script = """return Math.min(...[...document.querySelectorAll("body *")]
            .filter((one) => one.innerText && one.checkVisibility())
            .map((one) => parseFloat(getComputedStyle(one).fontSize)))"""
        return self.driver.execute_script(script)

    def errors(self):
        """Exceptions and breaches of the content-security policy, but not failed requests."""
        log = self.driver.get_log("browser")
        return [entry["message"] for entry in log if entry["source"] != "network"]


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        *FLAGS.split(),
        "--window-size=1600,1000",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield Page(driver)
