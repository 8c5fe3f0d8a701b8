"""How large the reports of a big simulated search are, and how fast they are written and opened.

python benchmarks/report_page.py [--screenshot docs/report.png]

Needs Playwright, and Chromium on the PATH.
"""

import argparse
import random
import shutil
import statistics
import string
import tempfile
import time
import tracemalloc
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_agentopt.core.calls import Call, Rates
from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.procedure import search_and_decide
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.report.model import EvalReport, RunReport
from pytest_agentopt.report.views import terminal
from pytest_agentopt.report.views.registry import write_reports
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.wire.formats.base import Tokens
from pytest_agentopt.wire.formats.transcript import Conversation, Message
from pytest_agentopt.wire.outcome import CallStatus

# Simulated models: USD per million input tokens, skill as planner, skill as solver, seconds.
MODELS = {
    "sim-nano": (0.05, 0.72, 0.52, 0.5),
    "sim-micro": (0.10, 0.84, 0.61, 0.9),
    "sim-mini": (0.15, 0.97, 0.70, 0.7),
    "sim-flash": (0.30, 0.90, 0.86, 0.4),
    "sim-small": (0.50, 0.93, 0.74, 1.3),
    "sim-medium": (1.0, 0.95, 0.80, 1.6),
    "sim-large": (2.0, 0.94, 0.93, 2.1),
    "sim-think": (3.0, 0.89, 0.90, 4.5),
    "sim-max": (10.0, 0.78, 0.92, 3.0),
}
# Datapoints for each of 81 combos, characters of an output or a reply, and calls by each role.
SIZES = ((200, 200, 1), (200, 4000, 3), (200, 4000, 15), (2000, 200, 1))
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


def simulate(datapoints, output_chars, calls_per_role, selector="brute_force", current=None):
    space = Space({"planner": list(MODELS), "solver": list(MODELS)})
    problem = Problem(
        "test_qa",
        space,
        tuple(Datapoint(f"q{number}") for number in range(datapoints)),
        list_prices={name: 5 * model[0] for name, model in MODELS.items()},
        description="Simulated models on simulated questions",
        objective=Objective(tolerance=0.02 if current else 0.0),
        current=current,
        monthly_volume=100_000 if current else None,
    )
    rng = random.Random(0)
    needs = {each.id: (rng.random(), rng.random()) for each in problem.datapoints}
    noise = "".join(rng.choices(string.ascii_lowercase + "     ", k=200_000))

    def some_text(length):
        start = rng.randrange(190_000)
        return noise[start : start + length]

    systems = {role: Message("system", some_text(1000)) for role in space.roles}
    questions = {each.id: Message("user", some_text(300)) for each in problem.datapoints}
    replies = [some_text(output_chars) for _ in range(20_000)]  # Far more than a page holds.

    def turns(role, name, datapoint):
        """Each call is sent all that the role has said so far, as in a tool loop."""
        sent = (systems[role], questions[datapoint])
        for _ in range(calls_per_role):
            reply = Message("assistant", rng.choice(replies))
            yield call(name, role, Conversation(sent, reply))
            sent += (reply, Message("tool", "Nothing found."))

    def call(name, role, conversation):
        price, *_, seconds = MODELS[name]
        used = Tokens(rng.randint(300, 1500), rng.randint(50, 400))
        cost = (used.input + 4 * used.output) * price / 1e6
        return Call(
            "simulated",
            name,
            CallStatus.OK,
            role,
            tokens=used,
            rates=Rates(name, price, 4 * price),
            cost_usd=cost,
            latency_s=seconds * rng.uniform(0.5, 1.5),
            conversation=conversation,
        )

    def execute(jobs, hand_back):
        for job in jobs:
            planner, solver = job.combo
            skills = MODELS[planner][1], MODELS[solver][2]
            pairs = zip(needs[job.datapoint], skills, strict=True)
            right = all(need + rng.gauss(0, 0.06) < skill for need, skill in pairs)
            roles = space.by_role(job.combo).items()
            calls = [each for pair in roles for each in turns(*pair, job.datapoint)]
            cost = sum(each.cost_usd for each in calls)
            trial = Trial(
                job.combo,
                job.datapoint,
                End.PASSED if right else End.WRONG,
                float(right),
                cost,
                sum(each.latency_s for each in calls),
                cost,
                rerun_id=f"test_qa.py::test_qa[{job.datapoint}-planner={planner}-solver={solver}]",
                output=some_text(output_chars),
                calls=tuple(calls),
            )
            hand_back(job, trial)

    rounds = Rounds(space, execute)
    [found] = search_and_decide(Searcher(plan_search(selector), [Side(problem, rounds)]))
    report = EvalReport(
        problem,
        rounds.table,
        rounds.spent_usd,
        search=found.search,
        current=found.current,
        decision=found.decision,
    )
    return RunReport("search", [report], rounds.spent_usd)


def seconds_to_open(browser, path):
    """Until all is painted: by the clock, and in CPU time of the page's process."""
    page = browser.new_page()
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    elapsed = time.perf_counter() - started
    assert page.get_attribute("body", "data-ready")
    metrics = {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}
    page.close()
    return elapsed, metrics["ProcessTime"]


def pages(browser, folder):
    print(" trials  output chars  calls  page MB  opens in s  CPU s (medians of 5)")
    for datapoints, chars, calls in SIZES:
        path = folder / "report.html"
        write_reports(simulate(datapoints, chars, calls), {"html": path})
        timings = [seconds_to_open(browser, path) for _ in range(5)]
        clock, cpu = map(statistics.median, zip(*timings, strict=True))
        size = path.stat().st_size / 1e6
        print(f"{81 * datapoints:7,} {chars:13} {2 * calls:6} {size:8.1f} {clock:11.2f} {cpu:6.2f}")


def writing(folder):
    print("\nview      CPU s at 16,200  at 162,000  ratio  peak MB at 162,000")
    runs = [simulate(datapoints, 200, 1) for datapoints in (200, 2000)]
    for view in ("terminal", "json", "csv", "html"):

        def make(run, view=view):
            started = time.process_time()
            if view == "terminal":
                terminal.render(run)
            else:
                write_reports(run, {view: folder / view})
            return time.process_time() - started

        make(runs[0])
        small, large = map(make, runs)
        tracemalloc.start()
        make(runs[1])
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{view:9} {small:15.2f} {large:11.2f} {large / small:6.1f} {peak:10.0f}")


def screenshot(browser, folder, target):
    path = folder / "report.html"
    write_reports(simulate(200, 80, 1, "auto", ("sim-think", "sim-max")), {"html": path})
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    page.goto(path.as_uri())
    charts = page.locator("figure").first.bounding_box()
    clip = {"x": 0, "y": 0, "width": 1200, "height": charts["y"] + charts["height"] + 14}
    page.screenshot(path=target, clip=clip, full_page=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, help="save a picture of the page, and stop")
    target = parser.parse_args().screenshot
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        if target:
            screenshot(browser, Path(folder), target)
        else:
            pages(browser, Path(folder))
            writing(Path(folder))


if __name__ == "__main__":
    main()
