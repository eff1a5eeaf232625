# Runs tests/platforms on the real systems. `.ci/platform` runs the same tests under Wine and QEMU.
name: Platforms

on:
  push:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  platforms:
    name: ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest, ubuntu-latest]
        python: ["3.10", "3.12", "3.14"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install the plugin
        run: python -m pip install . pytest-xdist junitparser psutil minidump
      # The runners for Windows and macOS have their compilers and debuggers already.
      - name: Install the debuggers and build the faulty library
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qqy gdb lldb
          cc -shared -fPIC -pthread -g -O1 tests/platforms/faults.c -o "$RUNNER_TEMP/libfaults.so"
          echo "NATIVECRASH_LIBRARY=$RUNNER_TEMP/libfaults.so" >> "$GITHUB_ENV"
          echo "NATIVECRASH_PLATFORM=glibc" >> "$GITHUB_ENV"
      - name: Run the tests
        run: python -m pytest tests/platforms -ra
        env:
          NATIVECRASH_REQUIRE_TOOLS: "1"
