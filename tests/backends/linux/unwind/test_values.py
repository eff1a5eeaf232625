"""Python frames and their values, read from outside."""

import ctypes
import os
import pathlib

import pytest
from hypothesis import given, settings, strategies

from pytest_nativecrash.backends.cpython.objects import WIDEST, Objects

from ....support import GUARD, both_modes

seeded = settings(derandomize=True, deadline=None)
SCALARS = (
    strategies.none()
    | strategies.booleans()
    | strategies.integers(-(2**100), 2**100)
    | strategies.floats()
    | strategies.text(max_size=4)
    | strategies.binary(max_size=8)
)
SMALL = SCALARS | strategies.lists(SCALARS, max_size=2) | strategies.tuples(SCALARS)
SMALL |= strategies.dictionaries(SCALARS, SCALARS, max_size=2)
SECRET = """
    from faults import lib
    def test_it():
        password = "open" + "sesame"
        lib.null_pointer()
"""


@pytest.fixture(scope="module")
def objects():
    def read(address, size):
        try:
            return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""

    with open("/proc/self/mem", "rb", buffering=0) as memory:
        yield Objects(read)


@seeded
@given(SMALL)
def test_a_small_value_reads_as_its_repr(objects, value):
    assert objects.show(id(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    ["é" * 10**6, bytes(10**6), list(range(10**5)), dict.fromkeys(range(10**4))],
    ids=lambda v: type(v).__name__,
)
def test_a_large_value_is_cut_and_says_its_size(objects, value):
    assert f"({len(value):,} " in objects.show(id(value))[:WIDEST]


@pytest.mark.parametrize(
    "path",
    [pathlib.Path("/data") / "größe" / "a.bin", pathlib.Path(), pathlib.PureWindowsPath("C:\\in").with_name("out")],
    ids=["joined", "empty", "windows"],
)
def test_a_path_shows_its_text(objects, path):
    assert objects.show(id(path)) == repr(path)


def test_another_class_with_a_paths_name_is_not_read_as_one(objects):
    other = type("PosixPath", (), {})()
    assert objects.show(id(other)).startswith("<PosixPath at")


def test_a_list_that_holds_itself(objects):
    circle = []
    circle.append(circle)
    assert objects.show(id(circle)) == "[[[[… (1 in all)]]]]"


def test_an_array_shows_its_shape_and_type(objects):
    array = pytest.importorskip("numpy").zeros((2, 5), "float32")
    assert objects.show(id(array)) == "<numpy.ndarray shape=(2, 5) dtype=float32>"


@seeded
@given(
    strategies.sampled_from([int, str, bytes, bytearray, list, tuple, dict, pathlib.PosixPath]),
    strategies.binary(min_size=96, max_size=96),
)
def test_a_damaged_object_gives_a_short_text(objects, kind, fields):
    fake = ctypes.create_string_buffer(bytes(object.__basicsize__ - 8) + id(kind).to_bytes(8, "little") + fields)
    assert len(objects.show(ctypes.addressof(fake))) <= WIDEST


@pytest.fixture(scope="module")
def run(new_project):
    source = """
        import json
        from faults import lib
        class Trap:
            def __repr__(self): open("ran", "w")
        def größe(first, /, shared, *rest, flag, **more):
            closure = lambda: shared
            lib.null_pointer()
        def test_kinds(): größe(0.1, "世界", 3, flag=None, extra=b"\\xff")
        def test_trap(): größe(Trap(), 0, flag=0)
        def test_library(): json.loads("[1]", parse_int=lambda text: lib.null_pointer())
    """
    return new_project().write(source, "test_größe_世界.py").run(GUARD)


def test_every_kind_of_parameter_is_shown_in_order(run):
    shown = ("first=0.1", "shared='世界'", "flag=None", "rest=(3,)", "more={'extra': b'\\xff'}")
    assert run.crash("test_kinds").python_location.arguments == shown


def test_names_and_paths_need_not_be_ascii(run):
    location = run.crash("test_kinds").python_location
    assert (location.function, os.path.basename(location.file), location.line) == ("größe", "test_größe_世界.py", 7)


def test_arguments_are_said_once(run):
    assert run.failure("test_kinds").text.count("first=0.1") == 1


def test_no_code_of_the_dying_process_runs(run):
    assert not (run.folder / "ran").exists()


def test_only_the_users_frames_have_values(run):
    assert [frame.function for frame in run.crash("test_library").frames if frame.arguments] == ["<lambda>"]


@both_modes
def test_locals_never_appear_unasked(project, mode):
    run = project.write(SECRET).run(mode, "-vv")
    assert "opensesame" not in run.output + project.read("crashes.json") + project.read("junit.xml")


@both_modes
def test_locals_appear_under_showlocals(project, mode):
    assert "password='opensesame'" in project.write(SECRET).run(mode, "-l").failure("test_it").text


def test_the_example_that_hypothesis_was_trying(project):
    run = project.write("""
        from faults import lib
        from hypothesis import given, strategies
        @given(strategies.sampled_from([b"fine", bytes([200, 0])]))
        def test_it(packet): packet == b"fine" or lib.null_pointer()
    """).run(GUARD)
    assert run.crash().python_location.arguments == ("packet=b'\\xc8\\x00'",)
