"""Tests of an installed wheel. `scripts/test-processor baseline FILE` builds one for them."""

import os
import subprocess
import sys

import pytest

from stagewise.runtime.target import precompiled_targets


@pytest.mark.skipif(not precompiled_targets(), reason="only a built wheel has them")
def test_every_kernel_loads_from_the_wheel_with_an_empty_cache(tmp_path):
    script = "from stagewise.cli.warmup import reach_every_kernel; reach_every_kernel()"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*.kernel")), done.stderr
    assert "compiling" not in done.stderr
