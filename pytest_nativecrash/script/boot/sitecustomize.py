"""Arms the interpreter, and leaves no trace of how: the environment and the path are the user's again."""

import json
import os
import sys

_LOADED_BY_PYTHON = {"os", "site", "encodings", "sitecustomize", "abc", "codecs", "io", "stat", "posixpath"}


def _start() -> None:
    order = json.loads(os.environ.pop("PYTEST_NATIVECRASH_RUN"))
    if order["python_path"] is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = order["python_path"]
    sys.path.remove(os.path.dirname(__file__))
    sys.path.append(order["package_parent"])
    try:
        from pytest_nativecrash.script.inside import watch_this_program
    finally:
        sys.path.pop()
    watch_this_program(order)
    _forget_shadowed(order["first_on_path"])


def _forget_shadowed(folder: str) -> None:
    """The program's own `random.py` must win over a module that only we have imported."""
    for name in {name.partition(".")[0] for name in sys.modules} - _LOADED_BY_PYTHON - set(sys.builtin_module_names):
        path = os.path.join(folder, name)
        if name != "pytest_nativecrash" and (os.path.isfile(f"{path}.py") or os.path.isfile(f"{path}/__init__.py")):
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]


if __name__ == "sitecustomize":
    _start()
    # Now the one that this has hidden. If there is none, `site` expects just this ImportError.
    del sys.modules[__name__]
    __import__(__name__)
