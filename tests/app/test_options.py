import re

import pytest

from tests.feeds.reading import run, sample, saved
from tests.support import writers


def test_a_misspelt_variable_gets_a_warning_that_names_the_nearest(tmp_path):
    variables = {"FEMTOWATCH_ZONEE": "UTC", "FEMTOWATCH_SASL_PASSWORD": "secret", "FEMTOWATCH_PREFIX": "x"}
    done = run("inspect", saved(tmp_path, writers.json_lines(sample(2))), env=variables)
    assert done.exit_code == 0
    assert re.findall(r"FEMTOWATCH_\w+", done.stderr) == ["FEMTOWATCH_ZONEE", "FEMTOWATCH_ZONE"]


@pytest.mark.parametrize("command", ["worker", "watch"])
def test_help_begins_with_a_commands_own_settings_and_ends_with_the_papers(command):
    text = run(command, "--help").stdout
    headings = re.findall(r"^(\w.*):$", text, re.MULTILINE)
    assert headings[:2] == ["Options", f"{command.capitalize()} settings"]
    assert headings[-2:] == ["COD settings", "LADMM and GADMM settings"]
    assert text.index("--sparsity") > text.index("LADMM and GADMM settings")
