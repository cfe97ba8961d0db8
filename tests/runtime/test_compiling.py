"""The disk cache, tried on a copy of the runtime with one small kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stagewise.runtime

IMPORT = "from stagewise.runtime.compiling import kernel, subroutine\n"
CALLEE = IMPORT + "@subroutine\ndef inner(x): return x + {}\n"
SOURCES = {
    "__init__": "",
    "callee": CALLEE.format(1),
    "middle": IMPORT + "from stagewise.callee import (\n    inner,\n)\n"
    "@subroutine\ndef middle(x): return inner(x)\n",
    "entry": IMPORT + "from stagewise import middle\n"
    "@kernel\ndef outer(x): return 10 * middle.middle(x)\n",
    "unrelated": "",
}


@pytest.fixture
def package(tmp_path):
    runtime, package = Path(stagewise.runtime.__file__).parent, tmp_path / "stagewise"
    shutil.copytree(runtime, package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)
    return package


def run(package, **variables):
    """The kernel's result, and whether it had to be compiled."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    command = [sys.executable, "-Bc", "from stagewise.entry import outer; print(outer(1))"]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


def test_the_cache_goes_stale_with_a_callee_and_with_nothing_else(package):
    assert run(package) == (20, True)
    (package / "unrelated.py").write_text("changed = True")
    assert run(package) == (20, False)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == (30, True)
    assert run(package, NUMBA_BOUNDSCHECK="1") == (30, True)


def test_kernels_run_with_nowhere_to_cache_them(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even the superuser
    home = {name: str(blocked / "home") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    assert run(package, **home)[0] == 20
    assert not list(package.parent.rglob("*.nbi"))
