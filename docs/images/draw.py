"""Redraw the pictures in this folder: `python docs/images/draw.py [EXAMPLE ...]`."""

import io
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

HERE = Path(__file__).resolve().parent

plt.switch_backend("agg")
plt.show = lambda: None
for name in sys.argv[1:] or sorted(picture.stem for picture in HERE.glob("*.png")):
    print(f"{name}:")
    runpy.run_path(str(HERE.parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    plt.savefig(full := io.BytesIO(), dpi=110)
    plt.close("all")
    small = Image.open(full).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
    small.save(HERE / f"{name}.png", optimize=True)
