"""The HTML report, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from harness import normal, parse, with_fallback
from onnxruntime_ep_strobe.sweeps.grid import Sweep
from onnxruntime_ep_strobe.sweeps.trial import Row
from onnxruntime_ep_strobe.sweeps.views import sweep_page
from synthetic import Program, save_ort, session_of
from tracing import recording_of

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")

HOSTILE = "</script><img src=x onerror=document.title=1><!-- $title"
RUN = [
    ("/enc/layer.0/MatMul", "MatMul", 500),
    ("/enc/layer.1/Transpose", "Transpose", 300),
    (HOSTILE, "<b>Relu</b>", 150),
    ("/head/Add", "Add", 50),
]
COUNT_RECTANGLES = """{
    const fill = CanvasRenderingContext2D.prototype.fillRect;
    CanvasRenderingContext2D.prototype.fillRect = function (...all) {
        window.rectangles++;
        fill.apply(this, all);
    };
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and afterwards checks that it raised nothing and fetched nothing."""
    page, events = browser.new_page(viewport={"width": 1300, "height": 1600}), []
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))
    path = tmp_path / "page.html"

    def visit(html):
        path.write_text(html)
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        return page

    yield visit
    page.close()
    assert events == [path.as_uri()]


def report_of(folder, runs):
    return strobe.report(save_ort(folder / "t.json", session_of(runs, shape=(64, 64))))


def nodes_in_table(page):
    return page.locator("tbody td:last-child").all_text_contents()


def test_the_views_are_linked_and_names_stay_text(visit, tmp_path):
    page = visit(report_of(tmp_path, [RUN] * 4).to_html())
    names = [name for name, _, _ in RUN]
    assert page.locator("#tiles dd").first.text_content() == "1.00 ms"
    assert nodes_in_table(page) == names
    assert page.locator("img, b").count() == 0

    for _ in range(2):
        page.locator("th", has_text="Median").click()
    assert nodes_in_table(page) == names[::-1]
    page.fill("#search", "ENC matmul")
    assert nodes_in_table(page) == names[:1]
    page.fill("#search", "")

    page.locator(".finding", has_text="rearranging").click()
    assert nodes_in_table(page) == [names[1]]
    assert page.locator("circle.faded").count() == page.locator("circle").count() == 2
    page.keyboard.press("Escape")
    page.locator("#flame div", has_text="enc").click()
    assert sorted(nodes_in_table(page)) == names[:2]
    assert page.locator("#flame div", has_text="head").count() == 0
    page.locator("circle").last.click()
    assert nodes_in_table(page) == ["/head/Add"]

    # The median run fills the timeline, and the hostile node takes from 80% to 95% of it.
    width = page.locator("#timeline").bounding_box()["width"]
    place = {"x": 130 + 0.87 * (width - 130), "y": 60}
    page.locator("#timeline").hover(position=place)
    assert f"150 µs  {HOSTILE}" in page.text_content("#tip")
    page.locator("#timeline").click(position=place)
    assert nodes_in_table(page) == [HOSTILE]
    page.locator("#timeline").dblclick(position=place)
    assert float(page.get_attribute("#timeline", "data-span")) == pytest.approx(153_000)
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => document.getElementById('timeline').dataset.span < 100000")

    page.keyboard.press("Escape")
    page.select_option("#by", "module")
    assert "/enc/layer.0" in nodes_in_table(page)
    assert page.locator("img, b").count() == 0


def test_light_and_dark_in_a_notebooks_frame(visit, tmp_path):
    page = visit(report_of(tmp_path, [RUN] * 2)._repr_html_())
    frame = page.frames[-1]

    def brightness():
        colour = frame.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    frame.wait_for_selector("html.dark")
    assert brightness() < 50
    frame.click("#theme")
    assert brightness() > 200


def test_a_frame_costs_its_pixels_and_not_its_events(visit, tmp_path):
    run = [(f"/layer.{at // 10}/n{at}", "Add", 3) for at in range(500)]
    page = visit(report_of(tmp_path, [run] * 100).to_html())
    page.evaluate(COUNT_RECTANGLES + "; window.rectangles = 0")
    page.click("#zoom-all")
    assert 1000 < page.evaluate("window.rectangles") < 3000
    assert len(nodes_in_table(page)) == 200
    page.click("#more")
    assert len(nodes_in_table(page)) == 500


def mixed(folder, name="t.json", slower=1):
    """Of `rec`, `a` takes the longer in small runs and `b` in large ones."""
    program = Program()
    for _ in range(3):
        program.run("rec", {"x": [1, 8]}, [("a", 30 * slower, {"flops": 30_000}), ("b", 10)])
        program.run("rec", {"x": [8, 8]}, [("a", 100 * slower, {"flops": 400_000}), ("b", 300)])
        program.run(HOSTILE, {HOSTILE: [1]}, [("c", 5)])
    return program.save(folder / name)


def column(page, heading):
    at = page.locator("#table th").all_text_contents().index(heading) + 1
    return page.locator(f"#table td:nth-child({at})").all_text_contents()


def test_choosing_runs_filters_the_page_as_the_report_would(visit, tmp_path):
    page = visit(strobe.report(mixed(tmp_path)).to_html())
    assert column(page, "Median") == ["155 µs", "65.0 µs", "5.00 µs"]
    assert page.locator("#by-size circle").count() == 6

    page.locator("#workloads tr", has_text="x 1x8").click()
    assert (nodes_in_table(page), column(page, "Share")) == (["a", "b"], ["75.0%", "25.0%"])
    assert (column(page, "GFLOP/s")[0], page.locator("#tiles dd").first.text_content()) == (
        "1.00",
        "40.0 µs",
    )
    assert page.locator("#by-size circle.faded").count() == 3
    page.locator("#sessions tr", has_text="onerror").click()
    assert nodes_in_table(page) == ["c"]
    assert page.locator("#crumbs").text_content() == HOSTILE
    page.click("#scope button")
    assert column(page, "Median") == ["155 µs", "65.0 µs", "5.00 µs"]

    # Each run's bar is 24 pixels wide, from 130.
    page.locator("#runs").click(position={"x": 130 + 36, "y": 20})
    assert (column(page, "Median"), page.text_content("#scope span")) == (
        ["300 µs", "100 µs"],
        "Run 2: 1 timed run",
    )
    left, top = (page.locator("#runs").bounding_box()[key] for key in "xy")
    page.mouse.move(left + 130 + 60, top + 20)
    page.mouse.down()
    page.mouse.move(left + 130 + 84, top + 20)
    page.mouse.up()
    assert nodes_in_table(page) == ["a", "b", "c"]
    page.click("#scope button")
    page.click("#filter-view")
    assert page.text_content("#scope span").endswith("2 timed runs")
    assert page.locator("img, b").count() == 0


def recorded_page(model, feeds):
    return recording_of(with_fallback(model), feeds).summary().to_html()


def boxes(page):
    return page.locator("#graph > div span:first-child").all_text_contents()


def test_the_graph_shows_modules_fusions_and_what_was_declined(visit):
    model = parse(
        """(float[4, 8] x) => (y) { p = MatMul(x, w) r = Relu(p) s = Softmax(r)
        odd = ai.onnx.ml.Binarizer(s) y = Add(odd, s) }""",
        w=normal(8, 16),
    )
    for each, name in zip(
        model.graph.node, ["/enc/p", "/enc/r", "/enc/s", "<img src=x>", "y"], strict=True
    ):
        each.name = name
    page = visit(recorded_page(model, {"x": normal(4, 8)}))
    assert boxes(page) == ["enc", "<img src=x>", "y"]
    assert "declined: the operator ai.onnx.ml.Binarizer" in page.text_content("#graph .declined")
    page.select_option("#heat", "weights")
    assert page.text_content("#graph .folder span:last-child") == "512 B"

    page.click("#graph .folder")
    assert boxes(page) == ["p", "s"]
    page.locator("#graph > div", has_text="2 fused: MatMul + Relu").click()
    assert nodes_in_table(page) == ["/enc/p, /enc/r"]
    assert "512 Bf32 8×16weight w" in page.text_content("#detail")  # noqa: RUF001
    page.locator("#detail tr", has_text="/enc/s").click()
    page.locator("#detail tr[tabindex]").filter(has=page.get_by_text("y", exact=True)).click()
    assert page.text_content("#graph .picked span") == "y"
    assert page.locator("#holders tr").count() > 1
    assert page.locator("img, b").count() == 0


def test_a_graph_of_ten_thousand_nodes_draws_few_boxes(visit, tmp_path):
    names, program = [f"n{at}" for at in range(10_000)], Program()
    nodes = [{"name": name, "op": "Add", "from": [at - 1, 0]} for at, name in enumerate(names)]
    program.session("m", graphs=[{"nodes": nodes}])
    program.run("m", {}, [(name, 1) for name in names])
    page = visit(strobe.report(program.save(tmp_path / "t.json")).to_html())
    for _ in range(2):
        assert 1 < len(boxes(page)) <= 36
        page.locator("#graph .folder").last.click()
    assert boxes(page)[-1] == "n9999"


def test_the_page_of_a_diff(visit, tmp_path):
    mixed(tmp_path, "a.json"), mixed(tmp_path, "b.json", slower=3)
    assert strobe_command(tmp_path, "diff", "a.json", "b.json", "--html=d.html").returncode == 0
    page = visit((tmp_path / "d.html").read_text())
    assert page.locator("#tiles dd").first.text_content() == "slower"
    assert page.locator("#parts td:last-child").all_text_contents() == [
        "rec",
        "x 1x8",
        "x 8x8",
        HOSTILE,
    ]
    page.fill("#search", "rec")
    assert page.locator("#changes td:last-child").all_text_contents() == ["a", "b"]
    assert page.locator("img, b").count() == 0


def test_the_page_of_a_sweep(visit):
    latency = dict.fromkeys(("median", "p95", "p99"), 2.0)
    rows = [Row({"n": 1}, latency, 500, 1000, 1e-7), Row({"n": HOSTILE}, failure=HOSTILE)]
    page = visit(sweep_page(Sweep(HOSTILE, rows, 0, 5)))
    assert page.locator("#rows td:last-child").all_text_contents() == ["best", HOSTILE]
    assert (page.locator("circle").count(), page.locator("img, b").count()) == (1, 0)
