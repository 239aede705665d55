import re
from typing import get_args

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
        for code in set(re.findall(r'code="(\w+)"', rule["expr"])) & set(get_args(Code)):
            fault = ves(began(code, None, 0.0, ""))["event"]["faultFields"]
            assert (fault["alarmCondition"], fault["eventSeverity"].lower()) == (
                rule["alert"],
                rule["labels"]["severity"],
            )


def test_every_feed_problem_has_an_alert():
    alerted = {code for rule in RULES for code in re.findall(r'code="(\w+)"', rule["expr"])}
    assert alerted == {*get_args(Code), "schema_registry"}  # the last is only a metric


def alert(name, **labels):
    (rule,) = (rule for rule in RULES if rule["alert"] == name)
    return {"labels": {"alertname": name} | rule["labels"] | labels}


def test_each_severity_reaches_its_receiver_and_an_incident_replaces_its_cells_alerts(tmp_path):
    receivers = {"critical": "radio", "major": "radio", "minor": "tickets", "warning": "recurring"}
    alone = [alert("CellOutage", cell=f"alone {severity}", severity=severity) for severity in receivers]
    members = [{"cell": f"member {severity}", "severity": severity} for severity in ("critical", "major", "minor")]
    incident = [alert("CellIncident", incident="i", **member) for member in members]
    inhibited = [alert("CellOutage", **member) for member in members]
    expected = {
        (labels["alertname"], labels.get("cell"), receivers[labels["severity"]] if "cell" in labels else "platform")
        for one in (*alone, *incident, alert("FeedStalled"))
        for labels in [one["labels"]]
    }

    def delivered():
        return {(one["labels"]["alertname"], one["labels"].get("cell"), one["receiver"]) for one in alerts}

    with tools.webhook() as (url, alerts), tools.alertmanager(tmp_path, url) as alertmanager:
        alertmanager.post("/api/v2/alerts", [*incident, *inhibited, *alone, alert("FeedStalled")])
        tools.wait_until(lambda: delivered() >= expected, "every notification")
    assert delivered() == expected
