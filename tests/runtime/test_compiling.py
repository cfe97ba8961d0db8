"""The disk cache, tried on a copy of the runtime with one small kernel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stagewise.runtime
from stagewise.runtime.target import Target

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
    "cli/warmup": "from stagewise.entry import outer\ndef compile_kernels(): outer(1)\n",
}
# Numba tries each folder with a temporary file. Permissions would not stop the superuser.
NOTHING_WRITABLE = """import tempfile
def refuse(**_): raise PermissionError
tempfile.TemporaryFile = refuse"""
PRECOMPILE = Path(__file__).parents[2] / "scripts" / "precompile.py"


def write_package(folder):
    runtime, package = Path(stagewise.runtime.__file__).parent, folder / "stagewise"
    compiled = shutil.ignore_patterns("__pycache__", "precompiled")
    shutil.copytree(runtime, package / "runtime", ignore=compiled)
    (package / "cli").mkdir()
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)
    return package


@pytest.fixture
def package(tmp_path):
    return write_package(tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    package = write_package(tmp_path_factory.mktemp("built"))
    command = [
        sys.executable,
        "-B",
        PRECOMPILE,
        package.parent,
        package / "runtime" / "precompiled",
    ]
    # The builder's own settings must not reach the wheel.
    subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True)
    return package


@pytest.fixture
def installed(built, tmp_path):
    """The package as a wheel holds it, in another folder than it was built in."""
    return shutil.copytree(built, tmp_path / "stagewise")


def run(package, before="", **variables):
    """The kernel's result, and whether it had to be compiled."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    command = [
        sys.executable,
        "-Bc",
        f"from stagewise.entry import outer\n{before}\nprint(outer(1))",
    ]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


def entries(package):
    return sorted(package.parent.rglob("*.kernel"))


def test_the_cache_goes_stale_with_a_callee_and_with_nothing_else(package):
    assert run(package) == (20, True)
    (package / "unrelated.py").write_text("changed = True")
    assert run(package) == (20, False)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == (30, True)
    assert run(package, NUMBA_BOUNDSCHECK="1") == (30, True)


def test_kernels_run_with_nowhere_to_cache_them(package):
    assert run(package, NOTHING_WRITABLE) == (20, True)
    assert not entries(package)


def test_the_cache_of_a_read_only_installation_is_read(package):
    run(package)
    assert run(package, NOTHING_WRITABLE) == (20, False)


def test_a_release_removes_the_entries_of_others_but_not_those_of_other_settings(package):
    run(package), run(package, NUMBA_BOUNDSCHECK="1"), run(package, NUMBA_CPU_NAME="generic")
    old = entries(package)
    assert len(old) == 3 and run(package) == (20, False)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == (30, True)
    (entry,) = entries(package)
    assert entry not in old


def test_a_full_disk_after_an_upgrade_leaves_no_old_code_to_run(package):
    pytest.importorskip("resource")
    run(package)
    (package / "callee.py").write_text(CALLEE.format(2))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert run(package, full) == (30, True)
    assert not entries(package)
    assert run(package) == (30, True)


def test_an_upgrade_under_a_running_process_does_not_inherit_its_code(package):
    upgrade = f"open('stagewise/callee.py', 'w').write({CALLEE.format(2)!r})"
    assert run(package, upgrade) == (20, True)
    assert run(package) == (30, True)


def test_a_damaged_or_misplaced_entry_is_compiled_again(package):
    run(package, "outer(1.0)")
    sound = [entry.read_bytes() for entry in entries(package)]
    zeroed = [data[:1024] + bytes(1024) + data[2048:] for data in sound]
    for contents in zeroed, [b"", sound[1][:-1]], sound[::-1]:
        for entry, content in zip(entries(package), contents, strict=True):
            entry.write_bytes(content)
        assert run(package, "outer(1.0)") == (20, True)
    assert run(package, "outer(1.0)") == (20, False)


def test_closures_of_one_function_have_an_entry_each(package):
    factory = (
        "def times(factor):\n    @kernel\n    def scaled(x): return factor * x\n    return scaled\n"
    )
    (package / "entry.py").write_text(IMPORT + factory + "outer = times(2)")
    assert run(package) == (2, True)
    other = "from stagewise.entry import times; outer(1); outer = times(3)"
    assert run(package, other) == (3, True)
    assert run(package, other) == (3, False)


def test_the_cache_sees_a_callee_that_a_package_hands_on(package):
    (package / "parts").mkdir()
    (package / "parts" / "__init__.py").write_text("from stagewise.callee import inner\n")
    (package / "middle.py").write_text(SOURCES["middle"].replace(".callee", ".parts"))
    assert run(package) == (20, True)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == (30, True)


def expect_level(level):
    """Code that fails unless the kernel is the host's (0), or from that set of the wheel's."""
    found = "outer.overloads[outer.signatures[0]].fndesc.uid // 10**9"
    return f"outer(1)\nif {found} != {level}: exit('other code was loaded')"


def test_precompiled_kernels_need_no_cache_and_go_stale_with_their_source(installed):
    assert run(installed, NOTHING_WRITABLE, PYTHONOPTIMIZE="1") == (20, False)
    assert run(installed, NUMBA_BOUNDSCHECK="1") == (20, True)
    (installed / "callee.py").write_text(CALLEE.format(2))
    assert run(installed) == (30, True)


def test_a_processor_gets_the_best_precompiled_kernels_that_it_can_run(installed):
    files = sorted((installed / "runtime" / "precompiled").glob("*.json"))
    targets = [json.loads(file.read_text()) for file in files]
    for level, target in enumerate(targets, 1):
        assert run(installed, expect_level(level), NUMBA_CPU_FEATURES=target["features"]) == (
            20,
            False,
        )
    if targets[0]["features"]:
        assert run(installed, NUMBA_CPU_NAME="generic") == (20, True)


def test_code_for_the_host_is_compiled_on_request_and_then_preferred(installed):
    request = "from stagewise.runtime.cache import require_host_code; require_host_code()"
    optimized = {"PYTHONOPTIMIZE": "1"}  # so the targets differ even on the wheel's own processor
    assert run(installed, request, **optimized) == (20, True)
    assert run(installed, expect_level(0), **optimized) == (20, False)


@pytest.mark.parametrize(
    ("difference", "need"),
    [
        ({"python": "cpython-313", "optimize": 1, "processor": "znver5"}, None),
        ({"features": "+avx512f,+fma,+avx2"}, None),
        ({"features": "-avx2,+fma"}, "a processor with avx2"),
        ({"features": ""}, "a processor with avx2, fma"),
        ({"compiler": "Numba 2"}, "Numba 1"),
        ({"system": "musl"}, "gnu"),
    ],
)
def test_what_a_host_lacks_to_run_precompiled_code(difference, need):
    wheel = Target("cpython-311", 0, "Numba 1", "gnu", "x86-64-v3", "+avx2,+fma")
    assert wheel.unmet_need(wheel._replace(**difference)) == need
