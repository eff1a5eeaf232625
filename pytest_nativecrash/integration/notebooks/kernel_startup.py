# A notebook's kernel runs this as its PYTHONSTARTUP, in the notebook's namespace, where it leaves no name behind.
# A docstring would replace the notebook's own.
# ruff: noqa: PTH123


def _arm_kernel() -> None:
    # These are the originals: no test has run in this process, and it may not have this package.
    import contextlib
    import os
    import pickle

    del os.environ["PYTHONSTARTUP"]
    token = os.environ.pop("PYTEST_NATIVECRASH_KERNEL", "")
    # The kernel may be another Python, without this package. Its death is then recorded without a stack.
    with contextlib.suppress(Exception):
        pickle.loads(bytes.fromhex(token))
    own = os.environ.pop("PYTEST_NATIVECRASH_PYTHONSTARTUP", None)
    if own is not None:
        os.environ["PYTHONSTARTUP"] = own
    if own and os.path.isfile(own):
        with open(own, "rb") as file:
            exec(compile(file.read(), own, "exec"), globals())


if __name__ == "__main__":
    globals().pop("_arm_kernel")()
