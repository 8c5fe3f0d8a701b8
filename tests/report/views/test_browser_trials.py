import pytest

from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import End
from pytest_agentopt.report.views import page as page_view
from pytest_agentopt.wire.formats.transcript import Conversation, Message, ToolUse
from tests.report.simulation import TWO_ROLES, call, checked, gate, search, talking
from tests.report.views.reading import column, part, pick, press, words

pytestmark = pytest.mark.browser


def open_trial(section, name):
    section.get_by_role("button", name=name, exact=True).click()
    return section.page.locator("dialog")


def test_a_wrong_trial_shows_what_each_role_was_sent_and_replied(show):
    dialog = open_trial(part(show(search(TWO_ROLES, talking, 10)), "trials"), "q7")
    pick(dialog.locator(".picker"), "small + small: wrong")
    planner, first, last = dialog.locator(".trial").last.locator(".call").all()
    assert words(planner) == (
        "planner small cost $0.0001, time 0.50s, 100 tokens in, 20 out System prompt "
        "user What is item 7? planner replied small plans to look up 7"
    )
    assert words(first).endswith('solver replied Tool call: look_up({"item": 7})')
    assert words(last).endswith("tool Shelf 7 is dusty. solver replied small says no idea")
    last.get_by_text("4 earlier messages").click()
    last.get_by_text("Follow the plan.").wait_for()


def test_two_combos_replies_are_side_by_side(show):
    compare = part(show(search(TWO_ROLES, talking, 10)), "compare")
    pick(compare.locator(".picker").last, "large + medium")
    assert "planner: large plans to look up 8 solver: medium says no idea" in words(compare)
    left, right = open_trial(compare, "q8").locator(".trial").all()
    assert words(left).endswith("large says 8")
    assert words(right).endswith("medium says no idea")
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


def test_a_trial_whose_conversation_was_left_out_says_where_it_is(show, monkeypatch):
    monkeypatch.setattr(page_view, "_MOST_DATA_BYTES", 70_000)
    trials = part(show(search(TWO_ROLES, talking)), "trials")
    assert "of 360 listed trials, failures first" in words(trials)
    pick(trials, "large + small")
    assert "small says no idea" in words(open_trial(trials, "q5").locator(".reply").last)
    press(trials.page, "Escape")
    text = words(open_trial(trials, "q4"))
    assert "agentopt show 'test_qa.py::test_qa[q4-planner=large-solver=small]'" in text


def test_without_outputs_the_page_has_no_prompt_or_reply(show):
    page = show(search(TWO_ROLES, talking, 10), include_outputs=False)
    text = words(open_trial(part(page, "trials"), "q7"))
    assert "planner small cost $0.0001" in text
    assert "agentopt show" not in text
    assert not [each for each in ("What is item", "plans to", "dusty") if each in page.content()]


def test_the_keyboard_reaches_a_trial_and_copies_its_rerun_command(show):
    page = show(search(TWO_ROLES, talking, 10))
    press(page, "Tab", "Tab", "Enter")  # The link to the trials.
    press(page, "Tab", "Tab", "Tab", "Enter", *"medium", "ArrowDown", "Enter")  # The picker.
    assert "medium" in page.evaluate("document.activeElement.textContent")
    part(page, "cost").locator("canvas").focus()
    press(page, "ArrowRight", "Enter", "ArrowDown", "ArrowDown", "Enter", "Tab", "Tab", "Enter")
    page.get_by_role("button", name="Copied").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "pytest 'test_qa.py::test_qa[q2-planner=small-solver=small]'"
    press(page, "Escape")
    assert page.evaluate("document.activeElement.textContent") == "q2"


def test_a_cascades_flip_opens_the_stage_that_answered(show):
    def now(combo, number):
        mended = (combo["solver"], number) == ("large", 9)
        return checked(combo, number) | ({"score": 1.0, "output": "mended"} if mended else {})

    report = gate(checked, now, candidates={"solver": ["small", "large"]}, policy="cascade")
    page = show(report, mode="gate")
    assert part(page, "combos").count() == 0
    assert "%" not in words(part(page, "trials"))
    dialog = open_trial(part(page, "flips"), "q9")
    assert words(dialog.locator(".trial")).startswith("solver=large passed")
    pick(dialog.locator(".picker"), "small: wrong")
    assert "small says no idea" in words(dialog)


def test_a_gate_with_no_roles_marks_what_it_ran_again(show):
    def now(combo, number):
        return {"score": float(number != 3)}

    page = show(gate(lambda *_: 1, now, 20, candidates={}, must_pass=["q3"]), mode="gate")
    flips = part(page, "flips")
    assert words(flips.locator("table")) == "Datapoint Baseline Now Run again q3 1 0 0"
    assert column(part(page, "trials"), 1)[3:5] == ["q3", "q3 #2 (run again)"]
    assert words(open_trial(flips, "q3").locator(".trial")).startswith("the agent as it stands wr")


def test_text_from_users_and_models_stays_text(show):
    text = "</script><!--<script><img src=x id=injected>\"'{{ 7 * 7 }}"
    message = Message(text, text, (ToolUse(text, text),))
    said = Conversation((message, Message("user", "\ud800")), message)

    def agent(combo, number):
        texts = {"output": text + "\ud800", "message": text, "cause": text, "warnings": (text,)}
        end = End.PASSED if number else End.AGENT_ERROR
        fields = {
            "end": end,
            "calls": (call(text, text, conversation=said),),
            "metrics": {text: 1.0},
        }
        return {"score": float(number), **texts, **fields}

    datapoints = [Datapoint(text, prompt=text), Datapoint("__proto__")]
    candidates = {text: [text, "b"], "solver": [text, "b"]}
    page = show(search(candidates, agent, datapoints, name=text, description=text), notes=[text])
    part(page, "trials").get_by_role("button", name=text).click()
    pick(page.locator("dialog .picker"), text)
    assert page.locator("dialog .reply").last.inner_text().count(text) == 4
    assert page.locator("dialog .trial").first.inner_text().count(text) >= 16
    assert page.locator("h2").inner_text() == text
    assert page.locator("#injected").count() == 0
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
