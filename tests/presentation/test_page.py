"""The HTML page, in Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By

import arctext
from tests.analysis.models import described
from tests.stages import stacks

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-dev-shm-usage --window-size=1400,1000"
)
AWKWARD = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="needs chromium and chromedriver on the PATH")


@pytest.fixture
def page(tmp_path):
    model = stacks.resnet(2, 3)
    model[2].add_module(AWKWARD, stacks.Residual(8, 8))
    arctext.draw(described(model), path := tmp_path / "net.html")
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        browser.get(path.as_uri())
        yield browser


def shown(page, selector=".node"):
    return page.find_elements(By.CSS_SELECTOR, f".panel:not([hidden]) {selector}")


def box(page, text):
    return next(node for node in shown(page) if text in node.text)


def width(page):
    return page.execute_script("return document.querySelector('.node').getBoundingClientRect().width")


def test_opening_closing_searching_and_zooming(page):
    closed = len(shown(page))
    box(page, "x4").click()
    assert len(shown(page)) == closed + 4
    box(page, "ResidualBlock 1").click()
    assert box(page, "(shortcut)").is_displayed()
    box(page, "x2").click()  # which closes the other stage, and the block in it
    assert len(shown(page)) == closed + 2
    box(page, "x2").click()
    assert len(shown(page)) == closed

    search = page.find_element(By.ID, "search")
    search.send_keys("2.2.BODY.3")
    assert page.find_element(By.ID, "status").text == "1 found"
    assert ["x4" in node.text for node in shown(page, ".holds")] == [True]
    search.send_keys(Keys.ENTER)
    (found,) = shown(page, ".current")
    assert found.is_displayed() and "Conv 3x3" in found.text
    ActionChains(page).move_to_element(found).perform()
    assert "584 parameters" in page.find_element(By.ID, "details").text
    assert box(page, AWKWARD) and not page.find_elements(By.TAG_NAME, "img")

    before = width(page)
    page.find_element(By.ID, "in").click()
    assert width(page) == pytest.approx(1.5 * before, rel=0.01)
    ActionChains(page).scroll_from_origin(ScrollOrigin.from_viewport(700, 500), 0, 500).pause(0.2).perform()
    assert width(page) < before
    count = len(shown(page))
    page.find_element(By.ID, "fit").click()
    ActionChains(page).drag_and_drop_by_offset(box(page, "x2"), 40, 30).perform()  # a drag is no click
    assert len(shown(page)) == count
    assert not [entry for entry in page.get_log("browser") if entry["level"] == "SEVERE"]
