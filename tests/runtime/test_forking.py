"""A fork while another thread is in the middle of something that the child needs too."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# `work` lingers in the parent's second thread, and must then end in each process's other threads.
SCRIPT = """
import gc, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from stagewise.runtime.compiling import kernel

parent, is_inside = os.getpid(), threading.Event()

def linger():
    if os.getpid() == parent and not is_inside.is_set():
        is_inside.set()
        time.sleep(0.5)

{}

threading.Thread(target=work).start()
assert is_inside.wait(60)
child = os.fork()
signal.alarm(60)
assert child or gc.isenabled()
work()
ThreadPoolExecutor().submit(work).result()
sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""
WORK = {
    "compiling": """
from numba.extending import intrinsic

@intrinsic
def same(typing, x):
    linger()
    return x(x), lambda context, builder, signature, arguments: arguments[0]

@kernel
def double(x):
    return 2 * same(x)

def work():
    assert double(2) == 4
""",
    "in LLVM": """
from llvmlite.binding import ffi

def work():
    with ffi.lib._lock:
        linger()
""",
    "importing": """
scope = {"__name__": "stagewise.lazy"}
exec("def work():\\n    import slow\\n    assert slow.is_whole", scope)
work = scope["work"]
""",
    "in a cached property": """
from stagewise.runtime.forking import cached_property

class Lazy:
    @cached_property
    def value(self):
        linger()
        return 1

def work():
    assert Lazy().value == 1
""",
    "starting threads": """
from stagewise.runtime import background as pool

def work():
    with pool._starting:
        linger()
""",
}


@pytest.mark.parametrize("case", WORK)
def test_the_child_and_the_parent_can_both_go_on(case, tmp_path):
    (tmp_path / "slow.py").write_text("import __main__\n__main__.linger()\nis_whole = True")
    (tmp_path / "script.py").write_text(SCRIPT.format(WORK[case]))
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
