"""Builds the faulty libraries for Windows into the given folder, on Windows or on Linux.

`msvc.dll` has MSVC's ABI and a PDB, and `bare.dll` is the same with no PDB. `mingw.dll` is built where MinGW is.
"""

import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("windows_faults.cpp")
IMPORTS = {
    "kernel32": "Sleep RaiseException CreateThread",
    "ucrtbase": "abort",
    "vcruntime140": "_CxxThrowException _purecall __CxxFrameHandler3",
}


def build(folder):
    def run(*command):
        subprocess.run(command, cwd=folder, check=True)

    for name, functions in IMPORTS.items():
        (folder / f"{name}.def").write_text("\n".join([f"LIBRARY {name}.dll", "EXPORTS", *functions.split()]))
        run("lld-link", "/machine:x64", f"/def:{name}.def", f"/out:{name}.lib")
    flags = ["--target=x86_64-pc-windows-msvc", "-O1", "-g", "-gcodeview", "-fno-rtti", "-fno-stack-protector"]
    run("clang++", *flags, "-c", SOURCE, "-o", "faults.obj")
    link = ["lld-link", "/dll", "/noentry", "/nodefaultlib", "/alternatename:??_7type_info@@6B@=type_info_vtable"]
    link += ["faults.obj", *(f"{name}.lib" for name in IMPORTS)]
    run(*link, "/debug", "/pdbaltpath:msvc.pdb", "/out:msvc.dll")
    run(*link, "/out:bare.dll")
    if mingw := shutil.which("x86_64-w64-mingw32-g++"):
        run(mingw, "-shared", "-static", "-O1", "-s", SOURCE, "-o", "mingw.dll")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
