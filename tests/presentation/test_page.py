"""The HTML page, in Chromium."""

import os
import shutil
from collections import OrderedDict

import pytest
import torch
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from torch import nn

import arctext
from tests.analysis.models import described, run
from tests.stages import stacks

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-dev-shm-usage"
)
AWKWARD = "<img src=x onerror=alert(1)>"
WIDTH, HEIGHT = 1280, 800

pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="needs chromium and chromedriver on the PATH")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        screen = {"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a file, or the page of a network or a diff. The script must raise no error."""

    def visit(subject, **options):
        path = subject
        if not isinstance(subject, os.PathLike):
            arctext.draw(subject, path := tmp_path / "page.html", **options)
        browser.get(path.as_uri())
        return browser

    yield visit
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


@pytest.fixture(scope="module")
def resnet():
    model = stacks.resnet(2, 4)
    model[2] = nn.Sequential(OrderedDict({AWKWARD: model[2]}))
    return described(model)


@pytest.fixture
def page(visit, resnet):
    return visit(resnet)


class Branches(nn.Module):
    """A block whose picture is wider than the window."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(3, 3, 2 * index + 1, padding=index) for index in range(9))

    def forward(self, x):
        return (x + sum(branch(x) for branch in self.branches)).relu()


class Tokens(nn.Module):
    """It has weights that read no input, weights that the blocks share, and weights outside any layer."""

    def __init__(self):
        super().__init__()
        self.words, self.positions, self.distances = nn.Embedding(50, 8), nn.Embedding(20, 8), nn.Embedding(6, 1)
        self.offset = nn.Parameter(torch.randn(8))
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(3))

    def forward(self, ids, scale):
        steps = torch.arange(ids.shape[1])
        bias = self.distances((steps[:, None] - steps).abs())[..., 0]
        x = (self.words(ids) + self.positions(steps)).tanh() * scale + self.offset
        for layer in self.layers:
            x = layer(x, bias)
        return x


def shown(page, selector=".node"):
    return page.find_elements(By.CSS_SELECTOR, f".panel:not([hidden]) {selector}")


def box(page, text):
    return next(node for node in shown(page) if text in node.text)


def width(page):
    return page.execute_script("return document.querySelector('.node').getBoundingClientRect().width")


def place(page, element):
    return page.execute_script("return arguments[0].getBoundingClientRect().toJSON()", element)


def middle(page, element):
    at = place(page, element)
    return round(at["x"] + at["width"] / 2), round(at["y"] + at["height"] / 2)


def is_in_sight(page, element):
    """It is in the window, and nothing covers its middle."""
    script = "return arguments[0].contains(document.elementFromPoint(arguments[1], arguments[2]))"
    return page.execute_script(script, element, *middle(page, element))


def text(page, name):
    return page.find_element(By.ID, name).text


def press(page, *keys):
    ActionChains(page).send_keys(*keys).perform()


def touch(page, *moments):
    """Each moment has a point for each finger."""
    kinds = ["touchStart"] + ["touchMove"] * (len(moments) - 1) + ["touchEnd"]
    for kind, points in zip(kinds, [*moments, []]):
        fingers = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
        page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def test_opening_closing_searching_and_zooming(page):
    closed = len(shown(page))
    box(page, "x4").click()
    assert len(shown(page)) == closed + 4
    box(page, f"{AWKWARD}.0)").click()
    assert box(page, "(shortcut)").is_displayed()
    box(page, "x2").click()  # which closes the other stage, and the block in it
    assert len(shown(page)) == closed + 2
    box(page, "x2").click()
    assert len(shown(page)) == closed

    search = page.find_element(By.ID, "search")
    search.send_keys(">.2.BODY.3")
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


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_clicked_box_stays_under_the_pointer(visit, resnet, is_wide):
    page = visit(described(Branches(), Branches(), Branches()) if is_wide else resnet)
    openers = []
    for depth in 0, 1:
        opener = page.find_elements(By.CSS_SELECTOR, ".panel:not([hidden])")[depth].find_element(By.CLASS_NAME, "opens")
        before = middle(page, opener)
        opener.click()
        assert middle(page, opener) == pytest.approx(before, abs=2)
        assert is_in_sight(page, opener)
        openers.append(opener)
    assert len(shown(page, ".close")) == 2
    assert is_wide or all(is_in_sight(page, node) for node in shown(page))

    press(page, Keys.ESCAPE)
    (close,) = shown(page, ".close")
    assert is_in_sight(page, openers[1])
    close.click()
    assert not shown(page, ".close")
    assert is_in_sight(page, openers[0])


def test_closing_far_from_the_opener_leaves_no_blank_page(page):
    stage = box(page, "x4")
    stage.click()
    press(page, Keys.ARROW_RIGHT * 12)
    assert not is_in_sight(page, stage)
    press(page, Keys.ESCAPE)
    assert is_in_sight(page, stage)


def test_the_keyboard_alone(page):
    first = shown(page)[0]
    x, y = middle(page, first)
    press(page, Keys.ARROW_DOWN, Keys.ARROW_LEFT)
    assert middle(page, first) == (x + 80, y - 80)
    before = width(page)
    press(page, "++")
    assert width(page) == pytest.approx(2.25 * before, rel=0.01)

    press(page, "/")
    for node in shown(page):
        press(page, Keys.TAB)
        assert page.switch_to.active_element == node
        assert is_in_sight(page, node) and text(page, "details")
    stage = box(page, "x4")
    stage.send_keys(Keys.ENTER)
    press(page, Keys.ENTER, Keys.TAB)
    assert is_in_sight(page, page.switch_to.active_element)
    assert "Conv" in text(page, "details")
    press(page, Keys.ESCAPE, Keys.ESCAPE)
    assert page.switch_to.active_element == stage and is_in_sight(page, stage)


def test_fingers_alone(page):
    layer = box(page, "Conv")
    touch(page, [middle(page, layer)])
    assert "parameters" in text(page, "details")
    touch(page, [middle(page, box(page, "x2"))])
    assert len(shown(page, ".close")) == 1

    x, y = middle(page, layer)
    touch(page, [(900, 600)], [(930, 620)], [(960, 640)])
    assert middle(page, layer) == pytest.approx((x + 60, y + 40), abs=1)
    before, (x, y) = width(page), middle(page, layer)
    touch(page, *([(x - reach, y), (x + reach, y)] for reach in (40, 60, 80)))
    assert width(page) == pytest.approx(2 * before, rel=0.02)
    assert middle(page, layer) == pytest.approx((x, y), abs=3)


def test_a_search_zooms_to_its_match_and_describes_it(visit):
    page = visit(described(stacks.resnet(6, 6)), units=True)
    natural = width(page)
    page.find_element(By.ID, "fit").click()
    assert width(page) < natural / 3
    ActionChains(page).move_to_element(shown(page)[1]).perform()
    assert "id: 1\n" in text(page, "details")
    press(page, "/", "2.4.body.3")
    for _ in "typed", "entered":
        (match,) = shown(page, ".match")
        assert width(page) == pytest.approx(natural, rel=0.01) and is_in_sight(page, match)
        assert "(2.4.body.3)" in text(page, "details")
        press(page, Keys.ENTER)


def test_every_module_with_weights_is_found_with_its_own_count(visit):
    model = Tokens()
    inputs = {"ids": torch.zeros(2, 5, dtype=torch.long), "scale": torch.ones(2, 5, 8)}
    page = visit(arctext.describe(model, kwargs=inputs))
    assert box(page, "Input ids") and box(page, "Input scale")
    counts = {
        "words": 400,
        "positions": 160,
        "distances": 6,
        "offset": 8,
        "layers.2.norm2": 16,
        "layers.1.linear1": 144,
    }
    field = page.find_element(By.ID, "search")
    for name, count in counts.items():
        field.clear()
        field.send_keys(name, Keys.ENTER)
        assert f"({name}): {count} parameters" in text(page, "details")


def test_a_diff_starts_with_its_lines_which_lead_to_their_places(visit, tmp_path):
    second = stacks.resnet(3, 3)
    for block in second[2]:
        block.body[1].eps = 0.001
    paths = tmp_path / "old.arc", tmp_path / "<img src=x>.arc"
    described(stacks.resnet(4, 3)).save(paths[0])
    described(second).save(paths[1])
    assert run("draw", *paths, "-o", tmp_path / "diff.html").exit_code == 0
    page = visit(tmp_path / "diff.html")
    assert page.title == page.find_element(By.TAG_NAME, "h1").text == f"{paths[0]} to {paths[1]}"
    assert not page.find_elements(By.TAG_NAME, "img")

    notes = page.find_elements(By.CSS_SELECTOR, "aside button, aside p")
    lines = run("diff", *paths).stdout.splitlines()
    assert [note.text for note in notes] == [line for line in lines if not line.startswith(" ")]
    assert all(is_in_sight(page, note) for note in notes)
    visited = set()
    for note, words in [(notes[0], "removed")] + [(notes[1], "eps 1e-05 -> 0.001")] * 3:
        note.click()
        (current,) = shown(page, ".current")
        assert is_in_sight(page, current) and words in current.text
        visited.add(current)
    assert len(visited) == 4
