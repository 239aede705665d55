"""Installs `app/` as the package `femtowatch`, and the other layers as its subpackages, with the kernels compiled."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

LAYERS = ("feeds", "processors", "simulator", "streams", "topics")
FOLDERS = {"femtowatch": "app"} | {f"femtowatch.{layer}": layer for layer in LAYERS}
BUILT = Path("processors", "kernels", "built")


class BuildWithKernels(build_py):
    """What is not compiled here, or not for the machine that runs it, is compiled in the first run."""

    def run(self) -> None:
        super().run()
        built = BUILT if self.editable_mode else Path(self.build_lib, "femtowatch", BUILT)
        with tempfile.TemporaryDirectory() as folder:
            site = Path(folder, "site")
            cache = Path(folder, "cache")
            for package, source in FOLDERS.items():
                left_out = shutil.ignore_patterns("__pycache__", *LAYERS)  # `make` links the layers into app/
                shutil.copytree(source, site.joinpath(*package.split(".")), ignore=left_out)
            path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
            environment = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(cache)}
            if subprocess.call([sys.executable, "-P", "-m", "femtowatch.first_run"], env=environment):
                self.warn("not all kernels were compiled, so the first run will be slow")
            shutil.rmtree(built, ignore_errors=True)
            built.mkdir(parents=True)
            for file in cache.rglob("*.nb[ic]"):
                shutil.copy(file, built)


packages = {
    ".".join((package, *file.parent.relative_to(folder).parts))
    for package, folder in FOLDERS.items()
    for file in Path(folder).rglob("__init__.py")
}
setup(packages=sorted(packages), package_dir=FOLDERS, cmdclass={"build_py": BuildWithKernels})
