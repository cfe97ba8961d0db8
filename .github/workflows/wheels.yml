name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build the source archive, and the wheel from it
        run: |
          python -m pip install build
          python -m build
      # A wheel serves every Python version, so it is tested on another than built it.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install the wheel
        run: python -m pip install dist/*.whl hypothesis pandas pytest pytest-timeout
      - name: Check that it holds kernels, since a build that cannot compile still succeeds
        run: python -c "from stagewise.runtime.target import precompiled_targets as t; assert t()"
      - name: Test it
        run: python -m pytest --quiet @tests/core.txt tests/runtime/test_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: dist/*.whl
