"""Fixtures for the tests in tests/: a faulty native library, and scratch projects that use it."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import Project, need

SOURCES = Path(__file__).parent / "tests" / "native"


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, and the programs that it starts would too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file of tests/native into a shared library."""

    def build(*flags, compiler="g++", source="faults.cpp", name="libfaults.so"):
        library = tmp_path_factory.mktemp("build") / name
        shared = ["--crate-type=cdylib"] if compiler == "rustc" else ["-shared", "-fPIC", "-pthread"]
        subprocess.run([need(compiler), SOURCES / source, *shared, *flags, "-o", library], check=True)
        return library

    return build


@pytest.fixture(scope="session")
def library(build):
    return build("-g", "-O1")


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, library):
    return lambda library=library: Project(tmp_path_factory.mktemp("project"), library)


@pytest.fixture
def project(new_project):
    return new_project()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that build and start nothing")


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        # pytest 8.0 does not list what an overridden `project` needs.
        building = {"build", "project"}
        slow = {item for item in items if building & set(item.fixturenames) or item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]
