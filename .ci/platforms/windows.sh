# conda-forge's Windows build of CPython 3.12, under Wine.
host_packages=(wine wine64)
export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEPATH=$cache/python/Library/bin
# No installer for .NET or a browser, no debugger at a crash, no menu entries.
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;winemenubuilder.exe=d"

trap 'wineserver --kill 2>/dev/null || true; rm -rf "$work"' EXIT

set_up() {
    command -v micromamba >/dev/null || { echo "A Python for Windows needs micromamba on PATH." >&2 && exit 2; }
    micromamba create -qy -p "$cache/python" --platform win-64 -c conda-forge python=3.12
    # Wine 8 aborts in it, and `platform` does without.
    rm "$cache/python/DLLs/_wmi.pyd"
    wine wineboot --init 2>&1 </dev/null | cat
    wineserver --wait
}

check() {
    local packages=$cache/python/Lib/site-packages
    rm -rf "$packages"
    install_wheels "$packages" --python-platform windows --python-version 3.12
    # Wine's Python takes only pipes for its standard streams.
    true | env --chdir="$work/checks" NATIVECRASH_PLATFORM=windows \
        wine "$cache/python/python.exe" -m pytest tests/platforms/test_windows.py "$@" 2>&1 | cat
}
