"""Arms the interpreter, and leaves no trace of how: the environment and the path are the user's again."""

import json
import os
import sys
from importlib.machinery import PathFinder

_LOADED_BY_PYTHON = {"__main__", "os", "site", "encodings", "sitecustomize", "abc", "codecs", "io", "stat", "posixpath"}


def _start() -> None:
    order = json.loads(os.environ.pop("PYTEST_NATIVECRASH_RUN"))
    if order["python_path"] is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = order["python_path"]
    sys.path.remove(os.path.dirname(__file__))
    sys.path.append(order["package_parent"])
    try:
        from pytest_nativecrash.runners.script.inside import watch_this_program
    finally:
        sys.path.pop()
    watch_this_program(order)
    _forget_shadowed(order["first_on_path"])


def _forget_shadowed(folder: str) -> None:
    """Unload the modules that the program's folder shadows, so that its own `random.py` wins over our import."""
    was_cached = folder in sys.path_importer_cache
    for name in {name.partition(".")[0] for name in sys.modules} - _LOADED_BY_PYTHON - set(sys.builtin_module_names):
        # A folder without `__init__.py` has no loader, and shadows nothing.
        if name != "pytest_nativecrash" and (spec := PathFinder.find_spec(name, [folder])) and spec.loader:
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]
    if not was_cached:
        sys.path_importer_cache.pop(folder, None)


if __name__ == "sitecustomize":
    _start()
    # This loads the one that we have hidden. If there is none, `site` expects just this ImportError.
    del sys.modules[__name__]
    __import__(__name__)
