import re
from typing import get_args

import pytest

from femtowatch.feeds.events.alarm_formats import ves
from femtowatch.processors.notices.feed_problems import Code, began
from tests.deploy.queries import DASHBOARDS
from tests.support import monitoring as tools
from tests.support.monitoring import DEPLOY

RULES = [
    rule
    for group in tools.read_yaml(DEPLOY / "prometheus/rules.yml")["groups"]
    for rule in group["rules"]
    if "alert" in rule
]


def test_promtool_passes_the_configuration_and_the_rules_tests():
    tools.run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    tools.run("promtool", "test", "rules", DEPLOY / "prometheus/rules_test.yml")


def test_every_alert_is_tested_quiet_and_firing():
    tests = tools.read_yaml(DEPLOY / "prometheus/rules_test.yml")["tests"]
    tested = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    assert tested == {(rule["alert"], firing) for rule in RULES for firing in (False, True)}


def test_every_alert_has_a_runbook_entry_with_steps():
    entries = re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (tools.ROOT / "docs/runbook.md").read_text(), re.M | re.S)
    assert {name for name, text in entries if "\n1. " in text} == {rule["alert"] for rule in RULES}
    panels = {panel["title"]: panel["id"] for panel in DASHBOARDS["runbook"]["panels"]}
    for rule in RULES:
        assert rule["annotations"]["runbook"].endswith(f"}}}}/d/femtowatch-runbook?viewPanel={panels[rule['alert']]}")


def test_a_feed_problem_has_the_same_name_and_severity_in_ves():
    for rule in RULES:
        for code in re.findall(r'code="(\w+)"', rule["expr"]):
            fault = ves(began(code, None, 0.0, ""))["event"]["faultFields"]
            assert (fault["alarmCondition"], fault["eventSeverity"].lower()) == (
                rule["alert"],
                rule["labels"]["severity"],
            )


def test_every_feed_problem_has_an_alert():
    assert {code for rule in RULES for code in re.findall(r'code="(\w+)"', rule["expr"])} == set(get_args(Code))


def alert(name, **labels):
    (rule,) = (rule for rule in RULES if rule["alert"] == name)
    return {"labels": {"alertname": name} | rule["labels"] | labels}


@pytest.mark.parametrize(
    ("cause", "delivered"),
    [
        (alert("DeadLetters"), {("a", "radio"), ("b", "radio"), ("DeadLetters", "platform")}),
        (alert("CellIncident", incident="i", cell="a"), {("b", "radio"), ("CellIncident", "radio")}),
        (alert("CellOutage", cell="c", severity="warning"), {("a", "radio"), ("b", "radio"), ("c", "recurring")}),
        (alert("FeedStalled"), {("a", "radio"), ("b", "radio"), ("FeedStalled", "platform")}),
    ],
)
def test_alertmanager_routes_and_inhibits(tmp_path, cause, delivered):
    def active():
        return {
            (labels["cell"] if labels["scope"] == "cell" else labels["alertname"], found["receivers"][0]["name"])
            for found in alertmanager.get("/api/v2/alerts", inhibited="false")
            for labels in [found["labels"]]
        }

    with tools.alertmanager(tmp_path) as alertmanager:
        alertmanager.post("/api/v2/alerts", [cause, alert("CellOutage", cell="a"), alert("CellDegraded", cell="b")])
        tools.wait_until(lambda: active() == delivered, f"only {delivered} to be active")
