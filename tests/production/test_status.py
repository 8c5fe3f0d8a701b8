import gzip
import json
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from pytest_agentopt import apply, record_score
from tests.production.conftest import BIG, MINI
from tests.support.providers import MINI_USD


def serve(service, tasks, passes=(0.8, 0.8), graded=(1, 1), raises=(0, 0), users=0, canary=0.5):
    """Each pair of rates is the locked combo's and the challenger's."""
    random = Random(0)
    for number in range(tasks):
        key = number % users if users else f"{canary} {number}"
        with suppress(KeyError), apply("agent", log=service.log, canary=canary, key=key) as task:
            arm = task.combo == MINI
            if random.random() < raises[arm]:
                raise KeyError
            if random.random() < graded[arm]:
                task.score(random.random() < passes[arm])


def test_the_last_score_counts_in_any_order_and_none_is_not_zero(service):
    ids = []
    for _ in range(3):
        with apply("agent", log=service.log) as task:
            ids.append(task.id)
    assert service.status()["gpt-4o"]["score"] is None
    record_score("early.jsonl", ids[0], 0)
    record_score("late.jsonl", ids[0], 1)
    record_score("late.jsonl", ids[1], 0.5)
    record_score("late.jsonl", "no such task", 0)
    Path("copy.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + service.log.read_bytes()))
    own = service.status("late.jsonl", "copy.gz", "early.jsonl", service.log)["gpt-4o"]
    assert (own["tasks"], own["graded"], own["score"]) == (3, 2, 0.75)
    assert "feedback for 2 tasks" not in service.run("status", service.log, "late.jsonl")
    assert "feedback for 3 tasks" in service.run("status", "late.jsonl")


def test_errors_weigh_what_they_are_when_feedback_is_rare(service):
    serve(service, 1000, passes=(1, 1), graded=(0.05, 0.05), raises=(0.1, 0.1), canary=0)
    own = service.status()["gpt-4o"]
    assert own["score"] == pytest.approx(1 - own["errors"] / 1000)


@pytest.mark.parametrize(
    ("tasks", "rates", "advice"),
    [
        (600, {"passes": (0.6, 0.8)}, "promote"),
        (600, {"passes": (0.8, 0.5)}, "roll back"),
        (300, {"graded": (0, 0), "raises": (0, 0.4)}, "roll back"),
        (100, {}, "wait"),
        (600, {"passes": (0.6, 0.9), "users": 8}, "wait"),
    ],
)
def test_the_canarys_advice(service, tasks, rates, advice):
    serve(service, tasks, **rates)
    status = service.status()
    assert (status["canary"], service.code) == (advice, int(advice == "roll back"))
    said = service.said()
    assert ("more graded tasks would settle it" in said) == (advice == "wait")
    assert ("any loss is ruled out" in said) == (advice == "promote")


def test_only_tasks_from_when_both_were_served_are_compared(service):
    serve(service, 300, passes=(0, 0), canary=0)
    serve(service, 60)
    serve(service, 300, passes=(1, 1), canary=1)
    status = service.status()
    assert (status["canary"], status["canary_evidence"]["tasks"]) == ("wait", 60)
    service.lock(challenger=None)
    assert service.status()["canary"] is None


def test_uneven_feedback_is_told_and_holds_a_promotion(service):
    serve(service, 1000, passes=(0.5, 1), graded=(0.9, 0.3))
    status = service.status()
    assert (status["canary"], "Feedback is uneven" in status["alerts"][0]) == ("wait", True)


def test_the_saving_is_against_what_the_locked_combo_cost(service, ask, server):
    for share in (0, 1, 1):
        with apply("agent", log=service.log, canary=share):
            ask()
    status = service.status()
    big = server.bill - 2 * MINI_USD
    assert status["saved_usd"] == pytest.approx(2 * (big - MINI_USD))
    assert (status["saved_against"], status["alerts"], service.code) == (BIG, [], 0)


def copies(service, agent, number):
    """Run one task, and log it `number` times."""
    with suppress(KeyError), apply("agent", log="one.jsonl") as task:
        agent()
    line = Path("one.jsonl").read_text().splitlines()[-1]
    with service.log.open("a") as file:
        file.writelines(line.replace(task.id, f"{task.id}{n}") + "\n" for n in range(number))


@pytest.mark.parametrize("alert", ["stopped matching", "a task over its last", "had an error"])
def test_an_alert_is_raised_after_a_long_calm_and_ends_with_its_cause(service, ask, alert):
    def well():
        ask("Solve it")

    agents = {
        "stopped matching": lambda: ask("Reworded"),
        "a task over its last": lambda: (well(), well()),
        "had an error": lambda: {}[well()],
    }
    service.lock(match={"user": "Solve"}, combo=MINI, challenger=None)
    copies(service, well, 2000)
    assert service.status()["alerts"] == []
    copies(service, agents[alert], 40)
    [said] = service.status()["alerts"]
    assert (alert in said, service.code) == (True, 1)
    copies(service, well, 1000)
    assert (service.status()["alerts"], service.code) == ([], 0)


def test_calls_that_were_never_a_roles_raise_no_alert(service, ask):
    service.lock(match={"user": "Solve"})
    copies(service, lambda: (ask("Solve it"), ask("Name this chat")), 100)
    status = service.status()
    assert (status["gpt-4o"]["unmatched_calls"], status["alerts"]) == (100, [])


def test_the_page_has_a_trend_and_keeps_text_as_text(service):
    service.lock(combo={"solver": "<script>\x1b"}, swaps={})
    serve(service, 20)
    lines = [x | {"time": f"2026-05-{at % 9 + 1:02}T10:00"} for at, x in enumerate(service.lines)]
    service.log.write_text("".join(json.dumps(each) + "\r\n" for each in lines))
    assert "\x1b" not in service.said("--html", "status.html")
    page = Path("status.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page) == (False, True)
    assert "2026-05-09 06:00: " in page
    assert "2026-05-08 10:00 to" in service.said("--since", "2026-05-08")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,question\n", "line 1: not a task log"),
        (gzip.compress(b'{"version": 1}\n' * 9, mtime=0)[:20], "cannot read the task log"),
        (b'{"version": 1, "event": "task", "time": "2026-05-01"}', "line 1: not a task, a"),
    ],
)
def test_a_bad_log_is_named(service, content, message):
    service.log.write_bytes(content)
    assert (message in service.said(), service.code) == (True, 1)
    assert "would overwrite" in service.said("--html", service.log)
