import shutil
from dataclasses import replace

import pytest

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import End
from pytest_agentopt.report.views.registry import write_reports
from tests.report.simulation import CASCADE, TWO_ROLES, call, chance, gate, qa, run_of, search

pytestmark = pytest.mark.browser

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
DATASETS = "(canvas) => Chart.getChart(canvas).data.datasets.map((d) => [d.label, d.data.length])"


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on the PATH: apt-get install chromium")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report. Any error, breach of the CSP or request fails the test."""
    path, troubles = tmp_path / "report.html", []
    watchers = {
        "console": lambda message: troubles.append(message.text),
        "pageerror": lambda error: troubles.append(error),
        "request": lambda request: request.url == path.as_uri() or troubles.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)

    def open_(*reports, width=1200, scheme="light", **fields):
        write_reports(run_of(*reports, **fields), {"html": path})
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        assert tab.get_attribute("body", "data-ready"), troubles
        return tab

    yield open_
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert troubles == []


def part(page, name):
    return page.locator(f'[data-part="{name}"]')


def column(section, number):
    return section.locator(f"tbody td:nth-child({number})").all_inner_texts()


def test_charts_show_the_choice_the_frontier_a_policy_and_details_on_hover(show):
    page = show(replace(search(TWO_ROLES, qa), policy=CASCADE))
    canvas = part(page, "cost").locator("canvas")
    drawn = dict(canvas.evaluate(DATASETS))
    assert drawn == {"Chosen": 1, "Policy, held out": 1, "Frontier": 2, "Other": 6, None: 3}
    assert canvas.evaluate("(canvas) => Chart.getChart(canvas).scales.x.type") == "logarithmic"
    at = "(canvas) => Chart.getChart(canvas).getDatasetMeta(0).data[0].getCenterPoint()"
    canvas.hover(position=canvas.evaluate(at))
    tip = part(page, "cost").locator(".tip:not(:empty)").inner_text()
    assert tip.startswith("planner=small\nsolver=large\nScore 90.0% (")


def test_the_keyboard_reaches_a_trials_calls_and_its_rerun_command(show):
    page = show(search(TWO_ROLES, qa))
    part(page, "cost").locator("canvas").focus()
    page.keyboard.press("ArrowRight")
    assert "solver=small" in part(page, "cost").locator(".tip").inner_text()
    page.keyboard.press("Enter")
    for key in ("Tab", "Tab", "q", "7", *["Tab"] * 7, "Enter"):
        page.keyboard.press(key)
    text = " ".join(page.locator("dialog").inner_text().split())
    assert "wrong: score 0, cost $0.0002, latency 1.00s Output small says no idea" in text
    assert "planner small 100 20 $0.0001 0.50s" in text
    assert "pytest 'test_qa.py::test_qa[q7-planner=small-solver=small]'" in text
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == "q7"


def test_tables_sort_and_compare_and_the_heat_map_follows_the_arrow_keys(show):
    page = show(search(TWO_ROLES, qa))
    combos = part(page, "combos")
    combos.get_by_role("button", name="Cost", exact=True).click()
    assert (column(combos, 1)[0], column(combos, 2)[0]) == ("large", "large")
    assert combos.locator("[aria-sort=descending]").inner_text() == "Cost"

    compare = part(page, "compare")
    compare.locator("select").last.select_option(label="small + medium (80.0%)")
    assert "differ on 4 of 40 shared datapoints: A is better on 4" in compare.inner_text()
    assert sorted(column(compare, 1)) == ["q18", "q28", "q38", "q8"]

    heat = part(page, "heat")
    assert heat.locator("tbody tr").first.locator("td").all_inner_texts() == [
        "50.0%",
        "80.0%",
        "90.0%",
    ]
    heat.locator(".chosen").focus()
    for key in ("ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    chosen = part(page, "trials").locator("option:checked").first.inner_text()
    assert chosen == "medium + medium (80.0%)"


def test_text_from_users_and_models_stays_text(show):
    text = "</script><!--<script><img src=x id=injected>\"'{{ 7 * 7 }}"

    def agent(combo, number):
        words = {"output": text + "\ud800", "message": text, "cause": text, "warnings": (text,)}
        end = End.PASSED if number else End.AGENT_ERROR
        fields = {"end": end, "calls": (call(text, text),), "metrics": {text: 1.0}}
        return {"score": float(number), **words, **fields}

    datapoints = [Datapoint(text, prompt=text), Datapoint("__proto__")]
    candidates = {text: [text, "b"], "solver": [text, "b"]}
    page = show(search(candidates, agent, datapoints, name=text, description=text), notes=[text])
    part(page, "trials").get_by_role("button", name=text).click()
    assert page.locator("dialog").inner_text().count(text) >= 8
    assert page.locator("h2").inner_text() == text
    assert page.locator("#injected").count() == 0
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_long_names_fit_a_phone_in_the_dark_and_thin_combos_look_it(show):
    names = [f"us.anthropic.claude-3-5-sonnet-20241022-v{number}:0" for number in (1, 2)]

    def agent(combo, number):
        return chance(number) < 0.3 + 0.12 * list(combo.values()).count(names[0])

    report = search(dict.fromkeys("abcde", names), agent, 100, selector="arm_elimination")
    page = show(report, width=360, scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 26)"
    assert dict(part(page, "cost").locator("canvas").evaluate(DATASETS))["Thinly measured"] > 5


def test_a_gate_shows_its_changes_and_flipped_datapoints(show):
    page = show(gate(qa, lambda combo, number: {"score": 0.0, "output": "oops"}), mode="gate")
    assert page.locator(".lead").inner_text() == "Gate FAILED: regression."
    assert "REGRESSED" in page.locator("tr.marked").first.inner_text()
    part(page, "flips").locator("tbody button").first.click()
    assert "oops" in page.locator("dialog").inner_text()


def test_free_unpriced_and_refused_evals_share_a_page(show):
    costs = {"free": 0.0, "unpriced": None, "paid": 0.01}
    refused = {"end": End.REFUSED, "refusal": Refusal("x", ("m",), "bad key"), "cost_usd": None}
    page = show(
        search({"m": costs}, lambda combo, n: {"score": 1.0, "cost_usd": costs[combo["m"]]}, 5),
        search({"m": "x"}, lambda *_: refused, name="test_refused"),
    )
    assert part(page, "cost").locator("figcaption").inner_text() == (
        "Not drawn: 1 point of unknown cost. Free combos are drawn at the far left."
    )
    assert "No winner" in page.locator("article").last.inner_text()
