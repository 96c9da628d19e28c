"""`show --format html`, as headless Chromium shows it."""

import json
import os
import shutil

import numpy as np
import pytest
from harness import DEBUG, build, line

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAN, INF = (240, 50, 160), (255, 130, 20)
HOSTILE = (
    "</title></style></code><script>document.title='owned'</script><img src=x onerror=alert(1)>"
    '"\' onmouseover=alert(1) x=" &amp; `<b>` ]]> \x1b[2J\x9b2J\u202e\x00\n'
)

# Where an image has pixels of a colour, as fractions of its width and height.
FIND_COLOUR = """(image, colour) => {
  const {naturalWidth: width, naturalHeight: height} = image;
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const pixels = canvas.getImageData(0, 0, width, height).data;
  return [...Array(width * height).keys()]
    .filter(at => colour.every((part, index) => pixels[4 * at + index] == part))
    .map(at => [at % width / width, Math.floor(at / width) / height]);
}"""

# The least contrast between any text and what is behind it, as WCAG measures it.
LEAST_CONTRAST = """() => {
  const parts = colour => colour.match(/[\\d.]+/g).map(Number);
  const linear = part => (part /= 255) <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = element => {
    const colour = parts(getComputedStyle(element).backgroundColor);
    return colour.length == 3 ? colour : behind(element.parentElement);
  };
  const hasText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
  return Math.min(...[...document.querySelectorAll("body *")].filter(hasText).map(element => {
    const ratio = light(parts(getComputedStyle(element).color)) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def show(culprit, browser):
    """Opens the case as a page, which may fetch nothing and raise nothing. The escaping must hold with no policy."""
    page, events = browser.new_page(bypass_csp=True, viewport={"width": 1100, "height": 800}), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: request.url.endswith("report.html") or events.append(request.url))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: events.append(message.text))

    def show(*flags):
        with open(culprit.folder / "report.html", "w") as file:
            result = culprit("show", "case", "--format", "html", *flags, stdout=file)
        assert (result.status, result.stderr) == (0, "")
        page.goto((culprit.folder / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert events == []


def finding(**fields):
    return {"kind": "out-of-bounds", "severity": "error", "evidence": "observed", "message": "m", **fields}


def write_case(culprit, saved=(), **fields):
    """A case made by hand, with the arrays of the dictionary `saved`."""
    case, entries = culprit.folder / "case", []
    (case / "arrays").mkdir(parents=True, exist_ok=True)
    for name, array in dict(saved).items():
        np.save(case / "arrays" / f"{name}.npy", array)
        bad = np.flatnonzero(~np.isfinite(array))
        counts = {"nan": int(np.isnan(array).sum()), "inf": int(np.isinf(array).sum())}
        entries.append(entry(name, array, {"first_bad": int(bad[0]), **counts} if len(bad) else {}))
    (case / "report.json").write_text(json.dumps({"format": 1, "arrays": entries, **fields}))
    return case


def entry(name, array, summary):
    facts = {"dtype": array.dtype.name, "shape": array.shape, "bytes": array.nbytes, "summary": summary}
    return {"name": name, "file": f"arrays/{name}.npy", **facts}


def card(page, name):
    return page.locator(".array").filter(has=page.get_by_text(name, exact=True))


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_a_fault_with_its_source_timeline_map_and_arrays(culprit, show):
    culprit.run(build("faults.cu", *DEBUG), "wild")
    page = show()
    assert "scatter" in page.title() and "scatter" in page.inner_text(".finding h3")
    assert page.inner_text(".line.here .number") == str(line("faults.cu", "scatter"))
    assert page.locator(".finding .line .text").count() == 7
    assert page.locator(".lane").all_inner_texts() == ["host", "default stream"]
    assert page.inner_text(".timeline .guilty") == "scatter"
    assert f"faults.cu:{line('faults.cu', 'launch_scatter')}" in page.inner_text(".calls .blamed")
    assert sorted(page.locator(".strip b").all_inner_texts()) == ["index", "x", "y"]
    assert page.inner_text(".strip .blamed b") == "x"
    assert page.locator(".array").count() == page.locator(".array .histogram").count() == 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_demo_is_readable(culprit, show, scheme):
    culprit("demo", "--device", culprit.device, "--out", "case")
    page = show()
    page.emulate_media(color_scheme=scheme)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(background) < 128) == (scheme == "dark")
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert "NaN" in page.inner_text(".non-finite")
    for width in (1100, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert not overflows(page)


@pytest.mark.sim
def test_each_stream_has_a_lane(culprit, show):
    culprit.run(build("faults.cu", *DEBUG), "streams")
    page = show()
    assert len([lane for lane in page.locator(".lane").all_inner_texts() if lane.startswith("stream")]) == 2
    assert page.locator(".timeline .guilty").count() == 1
    assert show("--calls").locator(".calls tr").count() > 614


@pytest.mark.parametrize(
    ("offset", "words", "inside"),
    [
        (4000, "just past the end of a", None),
        (0, "at the start of a", "a"),
        (-8, "8 bytes before the start of a", None),
        (4100, "100 bytes past the end of a, and 4 bytes into b", "b"),
        (1 << 30, "past the end of a", None),
    ],
)
def test_the_bad_address_is_on_the_map(culprit, show, offset, words, inside):
    buffers = [{"name": "a", "address": "0x10000", "bytes": 4000}, {"name": "b", "address": "0x11000", "bytes": 64}]
    write_case(culprit, arrays=buffers, findings=[finding(buffer=buffers[0], access={"offset": offset})])
    page = show()
    assert words in page.inner_text("#buffers .lead")
    pin = page.locator(".pin").bounding_box()["x"] + 1.5
    boxes = dict(zip("ab", (each.bounding_box() for each in page.locator(".strip .buffer").all())))
    assert [name for name, box in boxes.items() if 0 <= pin - box["x"] < box["width"]] == [inside] * bool(inside)
    assert (pin < boxes["a"]["x"], pin > boxes["b"]["x"] + boxes["b"]["width"]) == (offset < 0, offset > 5000)


def test_nan_and_inf_are_marked_where_they_are(culprit, show):
    random = np.random.default_rng(1)
    line, grid, points, volume = (random.random(shape) for shape in [1000, (300, 500), (2000, 3), (9, 20, 30)])
    line[250], line[750], grid[30, 400], grid[270, 50], volume[7, 10, 15] = np.nan, np.inf, np.nan, -np.inf, np.nan
    points[5] = [0.5, np.nan, 0.5]
    write_case(culprit, {"line": line, "grid": grid.astype("f2"), "points": points.astype("f4"), "volume": volume})
    page = show()

    def marks(name, colour):
        return np.array(card(page, name).locator("img").first.evaluate(FIND_COLOUR, list(colour)))

    assert np.allclose(marks("grid", NAN).mean(axis=0), [0.8, 0.1], atol=0.02)
    assert np.allclose(marks("grid", INF).mean(axis=0), [0.1, 0.9], atol=0.02)
    assert np.allclose(marks("points", NAN).mean(axis=0), [0.5, 1], atol=0.03)
    assert np.allclose(marks("volume", NAN), [[0.5, 0.5]]) and "[7, :, :]" in card(page, "volume").inner_text()
    assert card(page, "points").locator(".scatter").count() == 2
    plot = card(page, "line").locator(".by-index svg")
    for kind, fraction in [("nan", 0.25), ("inf", 0.75)]:
        frame, mark = plot.bounding_box(), plot.locator(f".{kind}").bounding_box()
        assert (mark["x"] - frame["x"]) / frame["width"] == pytest.approx(fraction, abs=0.02)
    assert card(page, "line").locator(".apart").all_inner_texts() == ["Inf", "NaN"]


def test_a_heat_map_of_a_whole_array_misses_no_nan(culprit, show):
    grid = np.zeros((700, 700), "f4")
    rows = np.arange(20) * 33 + 1
    grid[rows, 350] = np.nan
    write_case(culprit, {"grid": grid})
    marks = np.array(show().locator(".heat-map img").evaluate(FIND_COLOUR, list(NAN)))
    assert all(np.abs(marks[:, 1] - row / 700).min() < 0.01 for row in rows)


def test_every_type_and_shape_gets_a_picture(culprit, show):
    types = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
    shapes = [(2,), (1, 7, 1), (2, 2), (5, 2), (5, 4), (3, 9000), (9000, 5), (2, 2, 2), (3, 1, 6, 6, 3)]
    arrays = {f"type_{index}": np.arange(12).astype(dtype) for index, dtype in enumerate(types)}
    arrays |= {f"shape_{index}": np.arange(np.prod(shape)).reshape(shape) for index, shape in enumerate(shapes)}
    write_case(culprit, {**arrays, "extremes": np.array([[-1.7e308, 1.7e308, np.nan, 5e-324, 0]] * 2)})
    page = show()
    assert page.locator(".array").count() == page.locator(".array .histogram").count() == 24
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert card(page, "type_9").locator(".upright").inner_text().split() == ["11", "0"]
    assert card(page, "shape_2").locator(".elements").inner_text() == "0, 1, 2, 3"


def test_gigabytes_of_arrays_make_a_small_page(culprit, show):
    case, entries = write_case(culprit), []
    for name, shape in {"line": (1 << 30,), "grid": (1 << 15, 1 << 15), "points": (1 << 28, 3)}.items():
        # A sparse file, which takes no room on the disk.
        array = np.lib.format.open_memmap(case / "arrays" / f"{name}.npy", "w+", np.float32, shape)
        array.flat[123_456_789] = np.nan
        entries.append(entry(name, array, {"nan": 1, "first_bad": 123_456_789}))
    write_case(
        culprit, arrays=entries + [{**entries[0], "name": f"copy{n}", "summary": {}, "file": ""} for n in range(4000)]
    )
    page = show()
    assert (culprit.folder / "report.html").stat().st_size < 200_000
    assert "sample" in card(page, "line").inner_text() and card(page, "line").locator(".by-index .nan").count() == 1
    for name in ["grid", "points"]:
        assert card(page, name).locator("img").first.evaluate(FIND_COLOUR, list(NAN))
    shutil.rmtree(case)


def test_unknown_kinds_and_fields_are_shown(culprit, show):
    site = {"file": "/src/a.cu", "line": 7, "function": "f", "source": "tile[i] = 1;"}
    novel = {"rival": {"location": site, "label": "written here", "thread": [3, 0, 0]}, "lost_bytes": 3 << 20}
    steps = [{"name": "first", "age": 1}, {"name": "second", "age": 2}]
    write_case(culprit, findings=[finding(kind="gremlin", evidence="dreamt", **novel)], earlier_steps=steps)
    page = show()
    text = page.inner_text(".finding")
    assert all(part in text for part in ["gremlin", "dreamt", "Rival", "written here", "(3, 0, 0)", "3 MiB"])
    assert page.inner_text(".line.here .text") == "tile[i] = 1;" and "{" not in text
    assert page.locator("section", has_text="Earlier steps").locator("td").all_inner_texts() == [
        "first",
        "1",
        "second",
        "2",
    ]
    assert json.loads(culprit("show", "case", "--format", "json").stdout)["findings"][0]["rival"] == novel["rival"]


def test_warnings_are_folded_under_an_error(culprit, show):
    write_case(culprit, findings=[finding(), finding(severity="warning")])
    assert show().locator(".finding[open] .severity").all_inner_texts() == ["error"]


def test_snapshots_stand_side_by_side(culprit, show):
    culprit.run(build("inspection.cu", *DEBUG), "nan", flags=["--rewind", "20ms"])
    frames = show().locator(".series").first.locator(".sequence > div")
    marked = [frame.locator("path.nan").count() for frame in frames.all()]
    assert marked == sorted(marked) and (marked[0], marked[-1]) == (0, 1) and "at the end" in frames.last.inner_text()


def test_a_job_has_the_timeline_and_the_arrays_of_each_faulty_rank(culprit, show):
    for rank, mode in enumerate(["printf", "wild", "null"]):
        culprit.run(build("faults.cu", *DEBUG), mode, env={"PMI_RANK": str(rank), "PMI_SIZE": "3"})
    page = show()
    assert page.locator(".timeline .guilty").all_inner_texts() == ["scatter", "fill"]
    assert "named in a finding" in card(page, "rank-1/x").inner_text()
    assert "named in a finding" not in card(page, "rank-2/x").inner_text()
    assert page.locator(".missing").count() == 0

    (culprit.folder / "case" / "rank-2").rename(culprit.folder / "outside")
    (culprit.folder / "case" / "rank-2").symlink_to("../outside")
    assert "null-pointer" not in show().inner_text("main")


def poison(value, name=""):
    """Every piece of text made hostile, but for those that tie the case together."""
    if isinstance(value, dict):
        return {key: poison(field, key) for key, field in value.items()}
    if isinstance(value, list):
        return [poison(item, name) for item in value]
    is_tie = name in {"severity", "blame", "address"} or str(value).endswith(".npy")
    return value + HOSTILE if isinstance(value, str) and not is_tie else value


def test_the_programs_text_stays_text(culprit, show):
    case = culprit.run(build("faults.cu", *DEBUG), "wild").case
    for file in case.glob("*.json"):
        contents = poison(json.loads(file.read_text()))
        file.write_text(json.dumps({**contents, HOSTILE: [{HOSTILE: HOSTILE}] * 2}))
    page = show()
    assert page.locator(".timeline, .strip, .pictures").count() == 5
    assert page.locator("script, [onerror], [onmouseover], [x], img:not([src^='data:'])").count() == 0
    assert page.locator("style, title").count() == 2 and page.title().startswith("culprit")
    assert "<script>document.title='owned'</script>" in page.inner_text(".finding h3")
    assert not overflows(page)
    for flags in [("text",), ("json",), ("html",), ("text", "--calls"), ("json", "--calls"), ("html", "--calls")]:
        text = culprit("show", "case", "--format", *flags).stdout
        assert "owned" in text and not set(text) & set("\x1b\x9b\u202e\x00")
    assert json.loads(culprit("show", "case", "--format", "json").stdout)["command"][1] == "wild" + HOSTILE


def test_a_case_cannot_lead_outside_itself(culprit, show):
    case, secret = write_case(culprit, {"own": np.arange(9)}), culprit.folder / "secret.npy"
    np.save(secret, np.arange(9))
    (culprit.folder / "secret.json").write_text(json.dumps({"calls": [{"name": "secret"}]}))
    (case / "link.npy").symlink_to(secret)
    (case / "up").symlink_to("..")
    (case / "calls-1.json").symlink_to("../secret.json")
    os.mkfifo(case / "pipe.npy")
    (case / "short.npy").write_bytes(secret.read_bytes()[:-1])
    files = [
        "arrays/own.npy",
        "../secret.npy",
        str(secret),
        "link.npy",
        "up/secret.npy",
        "pipe.npy",
        "short.npy",
        "gone",
    ]
    location = {"file": str(culprit.folder / "secret.json"), "line": 1}
    write_case(culprit, arrays=[{"name": "x", "file": file} for file in files], findings=[finding(location=location)])
    page = show()
    assert (page.locator(".pictures").count(), page.locator(".missing").count()) == (1, len(files) - 1)
    assert page.locator(".timeline, .source").count() == 0
    assert culprit("show", "case", "--calls").stdout == ""

    (case / "report.json").rename(culprit.folder / "elsewhere.json")
    (case / "report.json").symlink_to("../elsewhere.json")
    result = culprit("show", "case")
    assert (result.status, "outside the case folder" in result.stderr) == (1, True)


def test_the_element_at_fault_is_marked_and_its_array_comes_first(culprit, show):
    position = np.linspace(0, 1, 800).reshape(400, 2)
    position[105] = 48.6
    saved = {"crowd": np.arange(100), "level": np.arange(1000.0), "grid": np.eye(50), "position": position}
    data = [("position", [105], [48.6, 48.6]), ("level", [750], 750), ("grid", [10, 40], 0)]
    came_from = [{"array": name, "index": index, "value": value} for name, index, value in data]
    write_case(culprit, saved, findings=[finding(came_from=came_from, buffer={"name": "crowd"})])
    page = show()
    assert page.locator("#arrays h3 > span:first-child").all_inner_texts()[-1] == "crowd"
    assert "marked: [105] = [48.6,48.6]" in page.locator(".marked").all_inner_texts()
    assert page.locator(".by-index .marker").get_attribute("d") == "M150.5 0v100"
    assert page.locator(".heat-map .ring").get_attribute("style") == "left:81.0%;top:21.0%"
    assert page.locator(".scatter .ring").get_attribute("style") == "left:98.0%;top:2.0%"


def test_ranges_are_plotted_over_time(culprit, show):
    points = [[10 * step, [-1.0, max(1, 10.0 ** (step - 5))]] for step in range(1, 20)] + [[200, None]]
    write_case(culprit, ranges=[{"array": "speed", "runaway": 50, "points": points}, {"array": "empty"}])
    speed = show().locator("#ranges article").first
    assert all(text in speed.inner_text() for text in ["speed", "ran away", "1e14", "log values"])
    assert speed.locator(".marker").get_attribute("d") == "M25.0 0v100"
    assert speed.locator("path.nan").get_attribute("d").startswith("M95.00 0H100.00")
