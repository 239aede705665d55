"""`python -m deploy.grafana` rewrites the dashboards' JSON from boards.py."""

from pathlib import Path

from deploy.grafana.boards import build

for name, text in build().items():
    (Path(__file__).parent / "dashboards" / name).write_text(text, "utf-8")
