"""Hatchling's build back end, with a step that precompiles the kernels into a wheel.

It wraps Hatchling because a hook alone would make editable installs fetch the step's needs too.
"""

import os
import platform
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hatchling.build
from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PRECOMPILES = os.environ.get("STAGEWISE_PRECOMPILE") != "0"


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    requirements = hatchling.build.get_requires_for_build_wheel(config_settings)
    if not PRECOMPILES:
        return requirements
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*requirements, *project["dependencies"], *_installed_compiler(project["dependencies"])]


def _installed_compiler(dependencies: list[str]) -> list[str]:
    """Pin the Numba that the user has and pip will keep, since the kernels run on no other."""
    script = "from importlib.metadata import version; print(version('numba'), version('llvmlite'))"
    # pip hides the user's packages from a build through PYTHONPATH, which -E ignores.
    found = subprocess.run([sys.executable, "-E", "-c", script], capture_output=True, text=True)
    versions = dict(zip(["numba", "llvmlite"], found.stdout.split(), strict=False))
    is_kept = all(
        needed.specifier.contains(versions[needed.name], prereleases=False)
        for needed in map(Requirement, dependencies)
        if needed.name in versions and (not needed.marker or needed.marker.evaluate())
    )
    is_published = "+" not in found.stdout  # no index has a local build
    return [f"{name}=={version}" for name, version in versions.items() if is_kept and is_published]


def _platform_tag() -> str:
    if sys.platform == "darwin":  # Python may be built for two architectures; the kernels are not
        return f"macosx_11_0_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


class Precompile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._temporary = TemporaryDirectory()
        if version == "editable" or not PRECOMPILES:
            return
        folder = Path(self._temporary.name, "precompiled")
        command = [sys.executable, "-B", ROOT / "scripts" / "precompile.py", ROOT / "src", folder]
        if subprocess.run(command).returncode:
            self.app.display_warning("This wheel has no kernels. They will compile on first use.")
            return
        build_data.update(tag=f"py3-none-{_platform_tag()}", pure_python=False)
        build_data["force_include"][str(folder)] = "stagewise/runtime/precompiled"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()
