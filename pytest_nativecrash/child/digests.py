"""Reduces a value to a number that is the same in every process in which the value is the same.

It asks no value to describe itself, except through native code of Python and NumPy: any other code might crash.
"""

from __future__ import annotations

import copyreg
import marshal
import sys
import types
import zlib
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from ..process.stdlib import ctypes, gc

_ATOMS = frozenset((str, bytes, int, float, complex, bool, type(None)))
#: Later versions write a value differently if it is interned or shared.
_MARSHAL_VERSION = 2
_MOST_BYTES = 1 << 28
_MOST_LEVELS = 150

_HEAP_TYPE, _IMMUTABLE_TYPE, _NO_CONSTRUCTOR = 1 << 9, 1 << 8, 1 << 7
#: These hold the state of the whole process or of pytest's session, which is not the suite's.
_SERVICES = ("logging.Logger", "logging.Handler", "logging.Manager", "pluggy.", "_pytest.", "pytest_nativecrash.")
_PYTEST_VALUES = ("_pytest.mark.", "_pytest.fixtures.FixtureFunction", "_pytest.python_api.", "_pytest.approx.")
#: These native types of the standard library show the garbage collector all that they hold.
_TRANSPARENT = frozenset(
    """object cell method method-wrapper property staticmethod classmethod mappingproxy SimpleNamespace slice generator
    partial itemgetter attrgetter methodcaller _tuplegetter deque ReferenceType GenericAlias
    UnionType Union Generic TypeVar TypeVarTuple ParamSpec TypeAliasType NoDefaultType BaseException _local ContextVar
    dict_keys dict_values dict_items SimpleQueue""".split()  # noqa: SIM905
)
#: These native types are code or hold no value. What is behind a file is for the kernel to tell.
_STATELESS = frozenset(
    """code frame traceback ellipsis NotImplementedType lock RLock member_descriptor getset_descriptor method_descriptor
    classmethod_descriptor wrapper_descriptor CField CFuncPtr PyCFuncPtr CThunkObject Struct FileIO BufferedReader
    BufferedWriter BufferedRandom TextIOWrapper _lru_list_elem _localdummy""".split()  # noqa: SIM905
)


class Digester:
    """Digests values, and remembers the first one that it could not read to the end."""

    def __init__(self, most_objects: int, own_modules: Iterable[str] = (), reads_arrays: bool = True) -> None:
        """Classes from `own_modules` count with their attributes, and all others by their names alone."""
        self._objects_left, self._bytes_left = most_objects, _MOST_BYTES
        self._own_modules, self._reads_arrays = set(own_modules), reads_arrays
        # Each entry keeps its object alive, so that no other gets the same address.
        self._seen: dict[int, tuple[int, object]] = {}
        self._readers: dict[int, tuple[int, Callable[[Any, int], int]]] = {}
        #: This ends the sentence "It ...", if a digest does not cover the whole of its value.
        self.gap: str | None = None

    @property
    def is_exhausted(self) -> bool:
        return self._objects_left < 0 or self._bytes_left < 0

    def digest(self, value: object, level: int = 0) -> int:
        kind = type(value)
        if type(kind) is type and kind in _ATOMS:
            return _checksum(value)
        if seen := self._seen.get(id(value)):
            return seen[0]
        self._objects_left -= 1
        if self._objects_left < 0 or level > _MOST_LEVELS:
            return self._give_up("is too large to compare")
        if id(kind) not in self._readers:
            self._readers[id(kind)] = _checksum(_name_of(kind)), self._reader_for(kind)
        name, read = self._readers[id(kind)]
        self._seen[id(value)] = name, value  # It may hold itself.
        try:
            result = hash((name, read(value, level + 1)))
        except Exception:
            self._give_up(f"holds a {_name_of(kind)}, which cannot be compared")
            result = name
        self._seen[id(value)] = result, value
        return result

    def _reader_for(self, kind: type) -> Callable[[Any, int], int]:
        names = [_name_of(base) for base in kind.__mro__]
        if issubclass(kind, types.ModuleType):
            return lambda module, _: _checksum(str(object.__getattribute__(module, "__dict__").get("__name__")))
        if issubclass(kind, type):
            return self._read_class
        if kind is types.FunctionType:
            return self._read_function
        if issubclass(kind, types.BuiltinFunctionType):
            return self._read_builtin
        if names[0] == "functools._lru_cache_wrapper":
            return self._read_cached_function
        if any(name.startswith(_SERVICES) and not name.startswith(_PYTEST_VALUES) for name in names):
            return lambda *_: 0
        if issubclass(kind, ctypes.CDLL):  # Its other attributes are addresses.
            return lambda library, level: self.digest(vars(library).get("_name"), level)
        if issubclass(kind, PurePath):  # Its attributes are caches.
            return lambda path, _: _checksum(PurePath.__str__(path))
        return self._reader_of_instances(kind)

    def _reader_of_instances(self, kind: type) -> Callable[[Any, int], int]:
        native: Any = next(filter(_is_native, kind.__mro__))
        package = _name_of(native).partition(".")[0]
        if package != "numpy" and package not in sys.stdlib_module_names:
            return self._read_opaque
        if native.__name__ in _STATELESS:
            return lambda *_: 0
        if native.__name__ in _TRANSPARENT or issubclass(kind, BaseException):
            return lambda value, level: self._read_all(gc.get_referents(value), level)

        def read(value: Any, level: int) -> int:
            content = self._read_native(native, value, level)
            return content if kind is native else hash((content, self._read_attributes(value, level)))

        return read

    def _read_native(self, native: Any, value: Any, level: int) -> int:
        if issubclass(native, dict):
            return self._read_all([*dict.keys(value), *dict.values(value)], level)
        if issubclass(native, list | tuple):
            return self._read_all([*native.__iter__(value)], level)
        if issubclass(native, set | frozenset):
            return hash(tuple(sorted(self.digest(member, level) for member in native.__iter__(value))))
        if native in _ATOMS:
            return self.digest(native.__getnewargs__(value), level)
        if native is bytearray:
            return self._read_bytes(memoryview(value))
        if native.__name__ == "ndarray":
            return self._read_array(native, value, level)
        if native.__module__ == "_ctypes":
            view = memoryview(value)
            is_plain = value._b_needsfree_ and not any(code in view.format.rpartition(":")[2] for code in "PzZ&O")
            return self._read_bytes(view) if is_plain else self._read_opaque(value, level)
        if native.__name__ in ("count", "Random"):  # They cannot be pickled by themselves.
            return self.digest(getattr(native, "getstate", native.__repr__)(value), level)
        if native.__reduce__ is object.__reduce__ and "__getstate__" in vars(native):
            return self.digest(native.__getstate__(value), level)
        reduce = copyreg.dispatch_table.get(native, native.__reduce__)
        if reduce is object.__reduce__:
            reduce = vars(native).get("__reduce_ex__")
            return self.digest(reduce(value, 2), level) if reduce else self._read_opaque(value, level)
        return self.digest(reduce(value), level)

    def _read_array(self, ndarray: Any, value: Any, level: int) -> int:
        array = owner = ndarray.view(value, ndarray)
        layout = self.digest((array.shape, array.dtype), level)
        if not self._reads_arrays:
            return layout
        while isinstance(owner, ndarray) and not owner.flags.owndata:
            owner = owner.base
        if not isinstance(owner, ndarray | bytes | bytearray):
            return layout + self._give_up("holds an array whose memory belongs to something else")
        if array.nbytes > self._bytes_left:
            self._bytes_left = -1
            return layout + self._give_up("is too large to compare")
        if array.dtype.hasobject:
            return hash((layout, self.digest(array.tolist(), level)))
        return hash((layout, self._read_bytes(memoryview(array.ravel().view("u1")))))

    def _read_bytes(self, view: memoryview) -> int:
        self._bytes_left -= view.nbytes
        return zlib.crc32(view) if self._bytes_left >= 0 else self._give_up("is too large to compare")

    def _read_all(self, members: list[Any], level: int) -> int:
        if len(members) > 8 and {*map(id, map(type, members))} <= {*map(id, _ATOMS)}:
            return _checksum(members)
        return hash(tuple([self.digest(member, level) for member in members]))

    def _read_attributes(self, value: object, level: int) -> int:
        """Read what a subclass has added to a native type."""
        has_dict = type(value).__dictoffset__
        slots = [member for base in type(value).__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
        if any(type(member) is types.MemberDescriptorType for member in slots):
            return self._read_all(gc.get_referents(value), level)
        return self._read_all([type(value), object.__getattribute__(value, "__dict__") if has_dict else None], level)

    def _read_class(self, kind: type, level: int) -> int:
        namespace = type.__getattribute__(kind, "__dict__")
        if namespace.get("__module__") not in self._own_modules or _is_native(kind):
            return _checksum(_name_of(kind))
        attributes = {name: value for name, value in namespace.items() if name != "_abc_impl"}
        return self._read_all([_name_of(kind), kind.__bases__, attributes], level)

    def _read_function(self, function: types.FunctionType, level: int) -> int:
        held = [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function) or None]
        place = [function.__qualname__, function.__code__.co_firstlineno]
        # Most test functions hold nothing.
        return _checksum(place) if all(part is None for part in held) else self._read_all([*place, *held], level)

    def _read_cached_function(self, function: Any, level: int) -> int:
        """A library's cache, such as those behind `typing.Optional`, holds what the whole process has asked of it."""
        is_own = function.__module__ in self._own_modules
        return self._read_all(gc.get_referents(function) if is_own else [function.__wrapped__], level)

    def _read_builtin(self, function: types.BuiltinFunctionType, level: int) -> int:
        """A module's own function is code, even if it is bound to an object, as those of pybind11 are."""
        owner = function.__self__
        is_of_module = function.__module__ or _name_of(type(owner)) == "builtins.PyCapsule"
        return self._read_all([function.__name__, None if is_of_module else owner], level)

    def _read_opaque(self, value: object, level: int) -> int:
        """A compiled function or a library's constant has a name. Nothing can be said of any other native object."""
        kind = type(value)
        if all(any(name in vars(base) for base in kind.__mro__) for name in ("__call__", "__get__")):
            attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
            return self.digest(attributes.get("__wrapped__"), level)
        module = sys.modules.get(kind.__module__) if _is_native(kind) else None
        for namespace in (vars(kind), vars(module) if module else {}):
            for name, member in list(namespace.items()):
                if member is value:
                    return _checksum(name)
        return self._give_up(f"holds a {_name_of(kind)}, which cannot be compared")

    def _give_up(self, gap: str) -> int:
        self.gap = self.gap or gap
        return 0


def _checksum(plain: Any) -> int:
    return zlib.crc32(marshal.dumps(plain, _MARSHAL_VERSION))


def _name_of(kind: type) -> str:
    return f"{type.__getattribute__(kind, '__module__')}.{type.__getattribute__(kind, '__qualname__')}"


def _is_native(kind: type) -> bool:
    """Tell whether a class is written in C, so that its instances may hold more than their attributes."""
    flags, constructor = kind.__flags__, vars(kind).get("__new__")
    has_own_constructor = type(constructor) is types.BuiltinFunctionType and constructor.__self__ is kind
    return has_own_constructor or not flags & _HEAP_TYPE or bool(flags & (_IMMUTABLE_TYPE | _NO_CONSTRUCTOR))
