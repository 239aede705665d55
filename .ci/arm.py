"""Checks that every required package can be installed on ARM, on Linux and on macOS, with no compiler."""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# By `platform_machine`. Linux is the image's Debian 12, which has glibc 2.36.
PLATFORMS = {
    "aarch64": ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))],
    "arm64": ["macosx_14_0_arm64"],
}


def main() -> None:
    project = tomllib.loads(Path("pyproject.toml").read_text())
    required = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    with tempfile.TemporaryDirectory() as folder:
        # Faust has no wheel for Linux on ARM, and builds as plain Python where there is no compiler.
        build = ["wheel", "--no-cache-dir", "--no-deps", "--no-binary=faust-streaming", f"--wheel-dir={folder}"]
        subprocess.run(
            [*PIP, *build, "-cconstraints.txt", "faust-streaming"], env=os.environ | {"CC": "false"}, check=True
        )
        for machine, platforms in PLATFORMS.items():
            # pip would judge a marker by the machine that it runs on.
            wanted = [
                text.partition(";")[0]
                for text in required
                if not (marker := Requirement(text).marker) or marker.evaluate({"platform_machine": machine})
            ]
            resolve = ["install", "--dry-run", "--ignore-installed", "--only-binary=:all:", "-cconstraints.txt"]
            places = [f"--target={folder}", f"--find-links={folder}", *(f"--platform={name}" for name in platforms)]
            subprocess.run([*PIP, *resolve, *places, *wanted], check=True)
            print(f"The required packages resolve for {platforms[0]}.")


if __name__ == "__main__":
    main()
