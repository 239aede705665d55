import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support import town, writers

ROOT = Path(__file__).parents[2]
FOLDERS = {"app": "", **{name: f"{name}/" for name in ("feeds", "processors", "simulator", "streams", "topics")}}
BUILT = "processors/kernels/built"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The files that the wheel should hold, and the folder that it was unpacked into."""
    folder = tmp_path_factory.mktemp("wheel")
    source = folder / "source"
    site = folder / "site"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "built", *FOLDERS))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    files = {
        f"femtowatch/{prefix}{path.relative_to(source / name)}"
        for name, prefix in FOLDERS.items()
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    (source / BUILT).mkdir()
    for compiled in (file for name in FOLDERS for file in (ROOT / name).rglob("*.nb[ic]")):  # saves half a minute
        shutil.copy(compiled, source / BUILT)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(site, [name for name in wheel.namelist() if ".dist-info/" not in name])
    return files, site


def python(site, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"} | environment
    return subprocess.check_output([sys.executable, *arguments], cwd=site.parent, env=environment, text=True)


def test_the_wheel_is_one_whole_package_that_runs_outside_the_checkout(installed):
    files, site = installed
    found = {str(path.relative_to(site)) for path in site.rglob("*") if path.is_file()}
    assert {name for name in found if BUILT not in name} == files
    code = "import femtowatch.cli, femtowatch.topics.errors as e; print(e.__file__); femtowatch.cli.main()"
    printed = python(site, "-c", code, "--help")
    assert printed.startswith(str(site)) and "detect" in printed


def test_the_first_run_after_installing_compiles_nothing(installed, tmp_path):
    (feed := tmp_path / "feed.csv").write_bytes(writers.long_csv(writers.as_dicts(town.reports())))
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    printed = python(installed[1], "-m", "femtowatch", "detect", feed, **cache)
    assert '"raised"' in printed and "data loaded" in printed and "data saved" not in printed


def test_kernels_that_were_built_for_another_processor_are_not_used(installed, tmp_path):
    code = "from femtowatch.first_run import is_missing, loop; print(is_missing(loop.run))"
    assert python(installed[1], "-c", code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic") == "True\n"


def test_the_build_needs_only_what_it_declares_and_in_the_versions_that_will_run(installed, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = set(project["project"]["dependencies"])
    declared = set(project["build-system"]["requires"])
    assert declared - needed == {"setuptools>=77"}
    absent = [re.match(r"\w+", name.replace("-client", "_client"))[0] for name in needed - declared]
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from femtowatch.first_run import PARTS
print(len([part() for part in PARTS.values()]))"""
    assert python(installed[1], "-c", code, NUMBA_CACHE_DIR=str(tmp_path)) == "4\n"
