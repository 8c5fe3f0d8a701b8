import json

from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.report.views import columns, json_report, markdown, page, terminal
from tests.report.simulation import TWO_ROLES, qa, run_of, search


def test_a_new_column_is_in_every_view(monkeypatch):
    monkeypatch.setattr(ComboSummary, "turns", 1234, raising=False)
    added = (*columns.COLUMNS, columns.Column("turns", "Turns"))
    for module in (columns, json_report, page):
        monkeypatch.setattr(module, "COLUMNS", added)
    run = run_of(search(TWO_ROLES, qa))

    assert "1,234" in terminal.render(run)
    assert "| 1,234 |" in markdown.render(run)
    assert '["turns","Turns","whole"]' in page.render(run)
    assert json.loads(json_report.render(run))["evals"][0]["combos"][0]["turns"] == 1234
