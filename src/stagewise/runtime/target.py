"""What machine code was compiled for, and whether this process can run the code in the wheel."""

import contextlib
import functools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding
import numba
from numba.core.registry import cpu_target

PRECOMPILED = Path(__file__).with_name("precompiled")  # only a built wheel has this folder


class Target(NamedTuple):
    python: str
    optimize: int
    compiler: str
    system: str
    processor: str
    features: str

    def unmet_need(self, host: "Target") -> str | None:
        """What `host` lacks to run code for this target.

        Any Python version will do: kernels reach the interpreter only by calling its C API.
        """
        if self.compiler != host.compiler:
            return self.compiler
        if self.system != host.system:
            return self.system
        missing = _enabled(self.features) - _enabled(host.features)
        return f"a processor with {', '.join(sorted(missing))}" if missing else None


def _enabled(features: str) -> set[str]:
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


@functools.cache
def host_target() -> Target:
    """This machine, or the processor that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    llvm = ".".join(map(str, llvmlite.binding.llvm_version_info))
    system = triple.rstrip("0123456789.")  # macOS appends its version
    return Target(
        python=f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}",
        optimize=sys.flags.optimize,
        compiler=f"Numba {numba.__version__}, llvmlite {llvmlite.__version__} and LLVM {llvm}",
        # Kernels read past an object's header, which is longer in a free-threaded Python.
        system=f"{system} with {object.__basicsize__}-byte Python objects",
        processor=processor,
        features=features,
    )


@functools.cache
def precompiled_targets() -> list[Target]:
    """Those that the wheel has kernels for, from the most features to the fewest."""
    targets = []
    for path in PRECOMPILED.glob("*.json"):
        with contextlib.suppress(OSError, ValueError):
            targets.append(Target(**json.loads(path.read_bytes())))
    return sorted(targets, key=lambda target: -len(_enabled(target.features)))
