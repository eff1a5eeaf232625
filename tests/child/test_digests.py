"""A digest covers the whole of a value, or says that it does not."""

import random

import pytest

from pytest_nativecrash.child.digests import Digester

IMPORTS = """
import array, collections, ctypes, dataclasses, datetime, decimal, enum, fractions, functools, io, itertools, logging
import pathlib, queue, random, re, threading, types, typing, uuid, pytest
from unittest import mock
"""
HOLDERS = {
    "float": "n / 7",
    "big int": "n << 80",
    "negative int": "-n",
    "key": "{str(n): None}",
    "set": "{frozenset([n])}",
    "deep": "[[[[{'a': [[(n,)]]}]]]]",
    "wide": "[*range(5000), n]",
    "uuid": "uuid.UUID(int=n)",
    "datetime": "datetime.datetime(2020, 1, n, tzinfo=datetime.timezone.utc)",
    "decimal": "decimal.Decimal(n)",
    "fraction": "fractions.Fraction(1, n)",
    "path": "pathlib.Path(str(n))",
    "regex": "re.compile('a' * n)",
    "closure": "(lambda held: lambda: held)(n)",
    "default": "lambda held=n: held",
    "keyword default": "lambda *, held=n: held",
    "partial": "functools.partial(print, n)",
    "bound method": "[n].append",
    "cached function": "functools.lru_cache(lambda held=n: held)",
    "cached result": "(lambda cached: (cached(n), cached)[1])(functools.lru_cache(lambda key: key))",
    "typing": "n, typing.Literal, typing.Optional, threading.local()",
    "class attribute": "type('Settings', (), {'run': n})",
    "inherited attribute": "type('Child', (type('Base', (), {'run': n}),), {})()",
    "dataclass": "dataclasses.make_dataclass('Row', ['size'], slots=True)(n)",
    "named tuple": "collections.namedtuple('Row', 'size')(n)",
    "enum": "enum.IntEnum('Level', {'LOW': n}, module='suite')",
    "subclass of str": "type('Name', (str,), {})(n)",
    "default dict": "collections.defaultdict(list, a=n)",
    "deque": "collections.deque([n])",
    "namespace": "types.SimpleNamespace(run=n)",
    "counter": "itertools.count(n)",
    "generator of numbers": "random.Random(n)",
    "range": "range(n)",
    "byte array": "bytearray([n])",
    "array": "array.array('d', [n])",
    "stream": "io.StringIO(str(n))",
    "exception": "OSError(n)",
    "ctypes array": "(ctypes.c_int * 2)(0, n)",
    "mark": "pytest.mark.parametrize('a', [pytest.param(n, marks=pytest.mark.xfail)])",
    "fixture": "pytest.fixture(params=[n])(lambda: None)",
    "mock": "mock.MagicMock(return_value=n)",
    "patch": "mock.patch('os.sep', n)",
    "services": "n, logging.getLogger('a'), threading.Event(), queue.Queue(), ctypes.CDLL(None).abs, typing.List[int]",
}
NUMPY_HOLDERS = {
    "array": "numpy.full((3, 3), n).T[1:]",
    "objects": "numpy.array([[n], None], dtype=object)",
    "dates": "numpy.array([n], dtype='datetime64[D]')",
    "scalar": "numpy.float32(n), numpy.float64(n), numpy.add, numpy.dtype('f4'), numpy.mean",
    "generator": "numpy.random.default_rng(n)",
    "legacy generator": "numpy.random.RandomState(n)",
}


def digest_of(expression, n=1, imports=IMPORTS):
    names = {"__name__": "suite", "n": n}
    exec(imports, names)
    digester = Digester(10_000, ["suite"])
    return digester.digest(eval(expression, names)), digester.gap


@pytest.mark.parametrize("expression", HOLDERS.values(), ids=HOLDERS)
def test_value_is_found_wherever_it_is_held(expression):
    first, again, other = (digest_of(expression, n) for n in (1, 1, 2))
    assert first[1] is None
    assert first == again != other


@pytest.mark.parametrize("expression", NUMPY_HOLDERS.values(), ids=NUMPY_HOLDERS)
def test_value_is_found_in_numpy(expression):
    pytest.importorskip("numpy")
    first, again, other = (digest_of(expression, n, "import numpy") for n in (1, 1, 2))
    assert first[1] is None
    assert first == again != other


@pytest.mark.parametrize(
    ("expression", "gap"),
    [
        ("__import__('zlib').compressobj()", "cannot be compared"),
        ("ctypes.c_void_p(8)", "cannot be compared"),
        ("ctypes.c_int.from_address(8)", "cannot be compared"),
        ("[[n] for n in range(20_000)]", "too large"),
        ("functools.reduce(lambda inner, _: [inner], range(500), [])", "too large"),
    ],
)
def test_what_cannot_be_read_is_said(expression, gap):
    assert gap in digest_of(expression)[1]


def test_a_librarys_cache_is_no_part_of_a_value():
    before = digest_of("typing.Literal")
    digest_of("typing.Literal['asked for only here']")
    assert digest_of("typing.Literal") == before


def test_no_code_of_the_value_is_run():
    calls = []
    names = ("__getattribute__", "__reduce_ex__", "__reduce__", "__iter__", "__repr__", "__len__", "__eq__")
    spies = {name: lambda *_, name=name: calls.append(name) for name in names}
    digester = Digester(100)
    digester.digest([type("Spy", (base,), spies)() for base in (object, list, dict, set, str, bytearray)])
    assert (calls, digester.gap) == ([], None)


def test_any_changed_leaf_changes_the_digest():
    def tree(draw, leaves, depth=0):
        if depth > 5 or draw.random() < 0.3:
            return next(leaves)
        members = [tree(draw, leaves, depth + 1) for _ in range(draw.randint(1, 3))]
        return draw.choice([list, tuple, lambda members: dict(enumerate(members))])(members)

    for seed in range(100):
        numbers = iter(range(1000))
        original = Digester(10_000).digest(tree(random.Random(seed), numbers))
        changed = random.Random(seed).randrange(next(numbers))
        other = tree(random.Random(seed), (-1 if n == changed else n for n in range(1000)))
        assert Digester(10_000).digest(other) != original
