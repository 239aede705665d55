"""Follows the manual's pages as a reader would."""

import re
import shlex
from pathlib import Path

from tests.feeds.reading import run

DOCS = Path(__file__).parents[2] / "docs"


def follow(page):
    """In the current folder, write the page's files and run its `console` blocks, whose output must be as shown.

    Returns how many lines of output were checked, and the commands of the `sh` blocks.
    """
    shown = 0
    commands = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        if language == "sh":
            commands += block.splitlines()
        elif language != "console":
            name, _, content = block.partition("\n")
            Path(name).write_text(content, "utf-8")
        for step in block.split("$ femtowatch ")[1:]:
            command, *excerpts = step.splitlines()
            result = run(*shlex.split(command))
            assert result.exit_code == 0, result.output
            assert [excerpt for excerpt in excerpts if excerpt not in result.output] == [], result.output
            shown += len(excerpts)
    return shown, commands
