"""`femtowatch reproduce`: both papers' experiments, as figures and a table of claims."""

import os
from pathlib import Path

import click

from femtowatch.commands import output
from femtowatch.processors.cod.settings import CodSettings


@click.command("reproduce", context_settings={"show_default": True})
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write to.")
@click.option(
    "--topologies",
    type=click.IntRange(2, 100_000),
    default=30,
    help="Random networks in each COD experiment. The paper's 5000 take hours.",
)
@click.option(
    "--runs", type=click.IntRange(2, 100_000), default=100, help="Runs of each RLS experiment, as in its paper."
)
@click.option("--seed", type=click.IntRange(0), default=1, help="The same seed gives the same results.")
@click.option(
    "--design-snr-db",
    type=click.FloatRange(-30, 20),
    default=CodSettings().cod_design_snr_db,
    help="The level above noise that COD and MAJ take a healthy cell to have; the paper gives none.",
)
@click.option("--jobs", type=click.IntRange(1, 256), show_default="the cores, up to 8", help="Processes to run.")
def command(out: Path, topologies: int, runs: int, seed: int, design_snr_db: float, jobs: int | None) -> None:
    """Rerun both papers' experiments, with our defaults beside them.

    Writes six PNG figures and claims.md, and prints that table: each claim, what was measured, and whether it holds.
    The likely reason beside a claim that fails is not measured.

    \b
    Example:
      femtowatch reproduce --out papers
    """
    from femtowatch.simulator.papers import claims, figures
    from femtowatch.simulator.papers.results import measure

    out.mkdir(parents=True, exist_ok=True)
    output.check_writable(out / "claims.md")
    jobs = jobs or min(os.cpu_count() or 1, 8)
    with output.progress("Reproducing") as show:
        results = measure(topologies, runs, seed, design_snr_db, jobs, lambda done: show(done, ""))
    how = (
        f"femtowatch reproduce --topologies {topologies} --runs {runs} --seed {seed} --design-snr-db {design_snr_db:g}"
    )
    table = f"Measured by `{how}`.\n\n{claims.table(results)}"
    (out / "claims.md").write_text(table, "utf-8")
    figures.draw(results, out)
    click.echo(table)
    output.note(f"Wrote claims.md and six figures to {out}")
