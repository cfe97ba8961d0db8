"""Compile the kernels for a wheel into a new folder: python scripts/precompile.py src FOLDER

They are what `stagewise warmup` puts in an empty cache, compiled for a common processor.
"""

import itertools
import json
import os
import platform
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from llvmlite.binding import get_host_cpu_features

X86_64_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"


def baseline() -> tuple[str, list[str]]:
    """LLVM's name for the processor to compile for, and what not all of its architecture have."""
    machine = platform.machine().lower()
    if machine in ("arm64", "aarch64"):
        return "apple-m1" if sys.platform == "darwin" else "generic", []
    if machine not in ("x86_64", "amd64"):
        sys.exit(f"There is no common processor to compile for on {machine}.")
    features, here = X86_64_V3.split(), get_host_cpu_features()
    if missing := [feature for feature in features if not here.get(feature)]:
        sys.exit(f"Compiling runs the kernels, and this processor lacks {', '.join(missing)}.")
    return "x86-64-v3", features


def precompile(folder: Path, cache: Path) -> None:
    processor, features = baseline()
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.environ.update(
        NUMBA_CACHE_DIR=str(cache),
        NUMBA_CPU_NAME=processor,
        NUMBA_CPU_FEATURES=",".join(f"+{feature}" for feature in features),
        NUMBA_DISABLE_INTEL_SVML="1",  # a library that the wheel's users may not have
    )
    # Numba reads those variables as it is imported.
    from numba.core.bytecode import FunctionIdentity

    from stagewise.cli.warmup import compile_kernels
    from stagewise.runtime.target import TARGET_FILE, host_target

    # A symbol's name includes this count. Were a name to recur in code for another processor, the
    # linker would take one function for the other, though they pass vectors differently.
    FunctionIdentity._unique_ids = itertools.count(10**9)
    compile_kernels()

    folder.mkdir()
    for entry in cache.rglob("*.kernel"):
        shutil.copyfile(entry, folder / entry.name)
    (folder / TARGET_FILE).write_text(json.dumps(host_target()._asdict()))


if __name__ == "__main__":
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.path.insert(0, str(source))  # pip strips an editable install's source from PYTHONPATH
    with TemporaryDirectory() as temporary:
        precompile(folder, Path(temporary))
