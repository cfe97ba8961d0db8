"""Compile the kernels for a wheel into a new folder: python scripts/precompile.py src FOLDER

They are what `stagewise warmup` puts in an empty cache, compiled for common processors.
"""

import itertools
import json
import os
import platform
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from llvmlite.binding import get_host_cpu_features

V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
V4 = f"{V3} avx512bw avx512cd avx512dq avx512f avx512vl"


def processors() -> dict[str, list[str]]:
    """LLVM's names of those to compile for, with the features that a host must then have."""
    machine = platform.machine().lower()
    if machine in ("arm64", "aarch64"):
        return {"apple-m1" if sys.platform == "darwin" else "generic": []}
    if machine not in ("x86_64", "amd64"):
        return {}
    # Kernels are compiled by running them, so this machine needs the features too.
    here = get_host_cpu_features()
    levels = {"x86-64-v3": V3.split(), "x86-64-v4": V4.split()}
    return {name: features for name, features in levels.items() if all(map(here.get, features))}


def precompile(processor: str, features: list[str], cache: Path, first_symbol: int) -> None:
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    flags = [f"+{feature}" for feature in features]
    if "avx512f" in features:  # LLVM would keep loops to half the width, which costs a tenth
        flags.append("-prefer-256-bit")
    os.environ.update(
        NUMBA_CACHE_DIR=str(cache),
        NUMBA_CPU_NAME=processor,
        NUMBA_CPU_FEATURES=",".join(flags),
        NUMBA_DISABLE_INTEL_SVML="1",  # a library that the wheel's users may not have
    )
    # Numba reads those variables as it is imported.
    from numba.core.bytecode import FunctionIdentity

    from stagewise.cli.warmup import compile_kernels
    from stagewise.runtime.target import host_target

    # A symbol's name includes this count. Were a name to recur in code for another processor, the
    # linker would take one function for the other, though they pass vectors differently.
    FunctionIdentity._unique_ids = itertools.count(first_symbol)
    compile_kernels()
    (cache / f"{processor}.json").write_text(json.dumps(host_target()._asdict()))


def main(folder: Path) -> None:
    if not (chosen := processors()):
        sys.exit("Kernels are precompiled only on Arm, and on x86-64 with AVX2.")
    with (
        TemporaryDirectory() as cache,
        ProcessPoolExecutor(len(chosen), max_tasks_per_child=1) as pool,
    ):
        jobs = [
            pool.submit(precompile, processor, features, Path(cache), number * 10**9)
            for number, (processor, features) in enumerate(chosen.items(), 1)
        ]
        for job in jobs:
            job.result()
        folder.mkdir()
        for made in [*Path(cache).rglob("*.kernel"), *Path(cache).glob("*.json")]:
            shutil.copyfile(made, folder / made.name)


if __name__ == "__main__":
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.path.insert(0, str(source))  # pip strips an editable install's source from PYTHONPATH
    main(folder)
