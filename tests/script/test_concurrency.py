import asyncio
import threading
import time

import pytest

from tests.support.project import by_skill


def figures(results):
    return [(each.combo["solver"], each.accuracy, round(each.price, 9)) for each in results]


EXPECTED = [("large", 0.9, 0.1), ("medium", 0.8, 0.01), ("small", 0.5, 0.001)]


@pytest.mark.parametrize("is_async", [False, True])
def test_trials_overlap_up_to_the_limit(selector, provider, async_agent, is_async):
    five_at_once = threading.Barrier(5, timeout=20)

    def waits_for_company(request):
        five_at_once.wait()
        return by_skill(request)

    provider.script = waits_for_company
    search = selector(agent=async_agent) if is_async else selector()
    assert figures(search.select_best(parallel=True, max_concurrent=5)) == EXPECTED
    assert provider.peak_in_flight == 5


def test_a_serial_search_stays_on_the_callers_thread(selector):
    here = threading.current_thread()
    results = selector(eval_fn=lambda *_: threading.current_thread() is here).select_best()
    assert results.get_best().accuracy == 1


@pytest.mark.parametrize("parallel", [False, True])
def test_it_runs_inside_a_running_loop(selector, async_agent, parallel):
    async def grade(expected, actual):
        await asyncio.sleep(0)
        return expected == actual

    async def notebook_cell():
        return selector(agent=async_agent, eval_fn=grade, cache="off").select_best(parallel)

    # Twice, as the agent's client outlives a search.
    assert (
        figures(asyncio.run(notebook_cell())) == figures(asyncio.run(notebook_cell())) == EXPECTED
    )


def test_an_agent_may_start_its_own_loop_under_a_running_one(selector, ask):
    class Wrapper:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            return asyncio.run(asyncio.to_thread(ask, self.model, question))

    async def notebook_cell():
        return selector(agent=Wrapper).select_best()

    assert figures(asyncio.run(notebook_cell())) == EXPECTED


def test_the_async_form_runs_agents_on_the_callers_loop(selector, async_agent):
    async def main():
        loop = asyncio.get_running_loop()

        async def grade(expected, actual):
            return expected == actual and asyncio.get_running_loop() is loop

        return await selector(agent=async_agent, eval_fn=grade).select_best_async(parallel=True)

    assert figures(asyncio.run(main())) == EXPECTED


def test_cancelling_the_async_form_stops_the_search(selector):
    async def main():
        started = asyncio.Event()

        async def never_grades(expected, actual):
            started.set()
            await asyncio.Event().wait()

        search = selector(eval_fn=never_grades)
        task = asyncio.create_task(search.select_best_async())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return search.results

    results = asyncio.run(main())
    assert not results.complete
    assert results.selection_cost > 0


def test_an_agent_that_keeps_its_state_on_its_class_is_searched_serially(selector, provider, ask):
    class Agent:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            Agent.answer = ask(self.model, question)
            time.sleep(0.01)
            return Agent.answer

    results = selector(agent=Agent).select_best(parallel=True)
    assert figures(results) == EXPECTED
    assert "serially" in str(results)
    assert len(provider.requests) == 30
