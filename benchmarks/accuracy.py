"""How soon faults are found, and how often an alarm is false.

    python -m benchmarks.accuracy [PART ...] [--seeds 21 22 23]

The towns are simulated as they are read, so a clone needs nothing else. It takes many minutes, and `make bench` leaves
it out. Public recordings are scored only where their folder is given.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from scipy import stats

from benchmarks import wifi_monitors
from benchmarks.timing import table
from femtowatch.commands.evaluate import SWEEP
from femtowatch.evaluation import comparison as evaluation
from femtowatch.evaluation import trials
from femtowatch.evaluation.comparison import Contest
from femtowatch.evaluation.plot import plot
from femtowatch.feeds import files
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import utc
from femtowatch.simulator.evaluation.scoring import Score
from femtowatch.simulator.town import PRESETS, Town, simulate
from femtowatch.simulator.truth import Stretch, Truth
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory

TOWNS = ("busy", "lone", "sparse", "mixed", "healthy", "rough", "messy")
VARIANTS = {
    "noise 4 dB": {"noise_db": 4},
    "noise 0.3 dB, no misses": {"noise_db": 0.3, "miss_rate": 0},
    "30% missed": {"miss_rate": 0.3},
    "floor −110 dBm": {"floor_dbm": -110},
    "period 120 ms": {"period_s": 0.12, "faps": 20, "hours": 4, "learn_hours": 2, "outages": 6},
    "period 60 s": {"period_s": 60, "hours": 24, "learn_hours": 8},
    "600 cells/km²": {"faps_per_km2": 600},
    "40 cells/km²": {"faps_per_km2": 40},
}
# For seeing that the benchmark runs. Its figures mean little.
QUICK = {"faps": 12, "hours": 1.5, "learn_hours": 1, "fault_s": 600}
QUICK_FAULTS = 2
FOUND = ("Faults", "In 60 s", "In 300 s", "Found", "Median")
HEADER = ("Feed", "Kind", *FOUND, "Limit: found", "Limit: median", "Promises kept")
HEADER += ("False alarms", "Watched cell-days", "Cleared early")


def towns(options: argparse.Namespace) -> list[Score]:
    return _simulated("The preset towns", {name: PRESETS[name] for name in TOWNS}, options)


def variants(options: argparse.Namespace) -> list[Score]:
    changed = {name: PRESETS["busy"].but(**changes) for name, changes in VARIANTS.items()}
    return _simulated("The busy town, changed", changed, options)


def overall(scores: Sequence[Score]) -> None:
    """False alarms of all simulated runs, with the exact 95% interval of a Poisson count."""
    total = sum(scores, Score())
    count = len(total.false_alarms)
    days = total.cell_days
    low = stats.gamma.ppf(0.025, count) if count else 0.0
    high = stats.gamma.ppf(0.975, count + 1)
    rates = f"{count / days:.2g}", f"{low / days:.2g} to {high / days:.2g}"
    row = len(scores), count, f"{days:,.0f}", *rates, DetectorSettings().false_alarms_per_cell_day, total.cleared_early
    header = "Runs", "False alarms", "Cell-days", "Per cell-day", "95% interval", "Budget", "Cleared early"
    table("All of those towns together", header, [row])


def mro(options: argparse.Namespace) -> None:
    both = _read([options.lte_mro])
    site = _read(sorted(options.lte_mro.rglob("*_87301_*.xml*")))
    rows = _rows("both sites, as recorded", [_injected(both, {"outages": 0}, 0)])
    for name, feed, outages, fault_s, any_cell_serves in (
        ("both sites, the most heard cell for 1 h", both, 1, 3600, False),
        ("87301, the 20 most heard for 30 min", site, 20, 1800, False),
        ("87301, the 20 most heard for 6 h", site, 20, 6 * 3600, False),
        ("87301, the 20 most heard for 30 min, with phones that move to other sites kept", site, 20, 1800, True),
    ):
        plan = {"outages": outages, "fault_s": fault_s, "learn_hours": 10}
        rows += _rows(name, [_injected(feed, plan, seed, any_cell_serves) for seed in options.seeds])
    table(f"A day of LTE measurement reports (zhouhong0607/LteMrAnalysis), seeds {options.seeds}", HEADER, rows)


def wifi(options: argparse.Namespace) -> None:
    reports = wifi_monitors.reports(options.wifi_monitors)
    stretches = evaluation.in_stretches(ReportDecoder().build(reports)[0])
    result = _score(stretches, wifi_monitors.truth(reports))
    rows = [
        (
            outcome.fault.cell,
            utc(outcome.fault.start),
            f"{outcome.delay_s / 60:,.0f} min" if outcome.alarm else "not found",
            f"{(outcome.cleared_at - outcome.fault.end) / 60:+,.0f} min" if outcome.cleared_at else "never",
        )
        for outcome in result.outcomes
    ]
    title = "Wi-Fi scans (Silva, Pendão and Moreira): silences of over six hours in well-heard access points"
    table(title, ("Access point", "Last heard", "Raised after", "Cleared, from its return"), rows)
    others = Counter((alarm["cell"], alarm["kind"]) for alarm in result.false_alarms)
    table("Other alarms", ("Access point", "Kind", "Alarms"), [(*key, count) for key, count in others.most_common()])


def baselines(options: argparse.Namespace) -> None:
    town = _sized(PRESETS["busy"], options)
    contest = Contest((evaluation.DEFAULT, evaluation.COD, *evaluation.BASELINES), SWEEP)
    results = evaluation.pooled(contest.run(trials.simulated(simulate(town, seed))) for seed in options.seeds)
    rows = [
        (
            each["method"],
            each["budget"] or "",
            *_found(each),
            each.get("false_alarms", ""),
            each.get("false_alarms_per_cell_day", ""),
        )
        for each in evaluation.records(results)
    ]
    title = f"The busy town, seeds {options.seeds}: {results[0].score.cell_days:.0f} cell-days"
    table(title, ("Method", "Budget", *FOUND, "False alarms", "Per cell-day"), rows)
    if options.plot:
        plot(results, options.plot, title)


SCORED = {"towns": towns, "variants": variants}
PARTS = (*SCORED, "baselines")


def _read(paths: Sequence[Path]) -> list[Stretch]:
    return [Stretch(chunk.reports) for chunk in files.read(paths)]


def _score(stretches: Iterable[Stretch], truth: Truth) -> Score:
    """With default settings and no inventory."""
    return evaluation.scored(stretches, truth, Inventory(), DetectorSettings(), SensingSettings())


def _injected(feed: list[Stretch], plan: dict, seed: int, any_cell_serves: bool = False) -> Score:
    trial = trials.injected(feed, Inventory(), plan, seed, any_cell_serves)
    return _score(trial.stretches, trial.truth)


def _sized(town: Town, options: argparse.Namespace) -> Town:
    faults = {kind: min(getattr(town, kind), QUICK_FAULTS) for kind in ("outages", "degraded", "not_serving")}
    return town.but(**QUICK | faults) if options.quick else town


def _simulated(title: str, named: dict[str, Town], options: argparse.Namespace) -> list[Score]:
    def one(town: Town, seed: int) -> Score:
        simulation = simulate(_sized(town, options), seed)
        return _score(simulation, Truth(0, simulation.faults))

    runs = {name: [one(town, seed) for seed in options.seeds] for name, town in named.items()}
    rows = [row for name, scores in runs.items() for row in _rows(name, scores)]
    table(f"{title}, seeds {options.seeds}", HEADER, rows)
    return [each for scores in runs.values() for each in scores]


def _rows(name: str, scores: Sequence[Score]) -> list[tuple]:
    """Faults are pooled over the runs; false alarms are given for each."""
    total = sum(scores, Score())
    false_alarms = " + ".join(str(len(each.false_alarms)) for each in scores)
    promises = total.promises()
    kept = f"{promises['promises_kept']:.0%} of {promises['promises']}" if promises["promises"] else ""
    costs = kept, false_alarms, f"{total.cell_days:,.0f}", total.cleared_early
    kinds = evaluation.kinds(total)
    return [(name, kind, *_found(total.found(kind)), *_found(total.limit(kind))[-2:], *costs) for kind in kinds]


def _found(figures: dict) -> tuple:
    shares = ("" if figures[key] is None else f"{figures[key]:.0%}" for key in ("within_60s", "within_300s", "found"))
    return figures["faults"], *shares, "" if figures["median_s"] is None else f"{figures['median_s']:,.1f} s"


def run() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all, unless a recording is given")
    add("--seeds", nargs="+", type=int, default=[21, 22, 23])
    add("--plot", type=Path, help="where `baselines` draws delay against false alarms")
    add("--quick", action="store_true", help="tiny towns, only to see that it runs")
    add("--lte-mro", type=_folder, metavar="FOLDER", help="the MRO files of zhouhong0607/LteMrAnalysis on GitHub")
    add("--wifi-monitors", type=_folder, metavar="FOLDER", help="a set of monitors' scans, doi 10.5281/zenodo.6646008")
    options = parser.parse_args()
    if unknown := set(options.parts).difference(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    parts = options.parts or (() if options.lte_mro or options.wifi_monitors else PARTS)
    if scores := [each for name, part in SCORED.items() if name in parts for each in part(options)]:
        overall(scores)
    if "baselines" in parts:
        baselines(options)
    if options.lte_mro:
        mro(options)
    if options.wifi_monitors:
        wifi(options)


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is no folder")
    return Path(text)


if __name__ == "__main__":
    run()
