# conda-forge's Windows build of CPython 3.12, under Wine.
host_packages=(wine wine64 clang lld g++-mingw-w64-x86-64-win32)
export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEPATH=$cache/python/Library/bin
# No installer for .NET or a browser, no debugger at a crash, no menu entries.
# The C and C++ runtimes are Microsoft's own, which come with that Python.
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;winemenubuilder.exe=d;ucrtbase,vcruntime140,vcruntime140_1=n,b"

trap 'wineserver --kill 2>/dev/null || true; rm -rf "$work"' EXIT

set_up() {
    command -v micromamba >/dev/null || { echo "A Python for Windows needs micromamba on PATH." >&2 && exit 2; }
    micromamba create -qy -p "$cache/python" --platform win-64 -c conda-forge python=3.12
    # Wine 8 aborts in it, and `platform` does without.
    rm "$cache/python/DLLs/_wmi.pyd"
    # python.org's builds have none either, and Wine takes seconds over them at each crash.
    rm "$cache"/python/*.pdb
    wine wineboot --init 2>&1 </dev/null | cat
    wineserver --wait
}

check() {
    local packages=$cache/python/Lib/site-packages
    rm -rf "$packages"
    install_wheels "$packages" --python-platform windows --python-version 3.12 minidump
    mkdir "$work/faults"
    /usr/bin/python3 "$work/checks/tests/platforms/build_windows_faults.py" "$work/faults"
    # Wine's Python takes only pipes for its standard streams.
    true | env --chdir="$work/checks" NATIVECRASH_PLATFORM=windows NATIVECRASH_LIBRARY="Z:$work/faults" \
        wine "$cache/python/python.exe" -m pytest tests/platforms/test_windows.py "$@" 2>&1 | cat
}
