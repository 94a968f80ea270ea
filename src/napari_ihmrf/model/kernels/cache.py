"""The disk cache of compiled kernels.

numba's own (`cache=True`) has three faults, which no documented option mends:

- It watches only the file that defines a kernel, so old code runs on after a change to a function
  or a constant in another file.
- It keeps an index apart from the numbered files that hold the code. A full disk, or two processes
  that write at once, can leave the index pointing at other code.
- A file that cannot be read or written stops the program.

Here each compiled kernel is one file, which is named after all that it was compiled from and
begins with a checksum. numba still chooses the folder and serialises the code.
"""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl, NullCache

_CHECKSUM_BYTES = hashlib.sha256().digest_size

_log = logging.getLogger(__name__)


def cache_on_disk(dispatcher: Any, options_file: str) -> None:
    """Keep what a `numba.njit` function compiles. `options_file` sets the compiler's options."""
    # The one private name that is used. Should numba drop it, every process compiles for itself.
    dispatcher._cache = _KernelCache(getattr(dispatcher, "py_func", dispatcher), options_file)


class _KernelCache(NullCache):  # type: ignore[misc]
    """One kernel's files. Whatever goes wrong with them, the kernel is compiled instead."""

    def __init__(self, function: Callable[..., Any], options_file: str) -> None:
        self._function, self._options_file = function, options_file
        qualified_name = function.__qualname__.replace("<locals>.", "").strip("<>")
        self._name = f"{function.__module__.rpartition('.')[2]}.{qualified_name}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            contents = self._path(signature, context.codegen()).read_bytes()
            checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
            # LLVM would run damaged machine code, or abort the process on reading it.
            if checksum != hashlib.sha256(payload).digest():
                raise ValueError("the file is damaged")
            context.refresh()
            return self._numba.rebuild(context, pickle.loads(payload))
        except Exception as error:
            _log.debug("%s was not loaded from the cache: %s", self._name, error)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if self._numba.check_cachable(compiled):
                path = self._path(signature, compiled.codegen)
                self._remove_outdated(path.parent)
                _write(path, serialize.dumps(self._numba.reduce(compiled)))
        except Exception as error:
            _log.debug("%s was not saved in the cache: %s", self._name, error)

    @cached_property
    def _numba(self) -> Any:
        """Finds the folder and serialises. It raises if there is no folder to write to."""
        return CompileResultCacheImpl(self._function)

    @cached_property
    def _dependencies(self) -> "_Dependencies":
        return _Dependencies(self._function)

    @cached_property
    def _prefix(self) -> str:
        """What the names of the kernel's files begin with, until a source file changes."""
        files = sorted({self._options_file, *self._dependencies.files})
        return f"{self._name}-{_digest(map(_file_digest, files))}-"

    def _path(self, signature: Any, codegen: Any) -> Path:
        arguments, returned = sigutils.normalize_signature(signature)
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        processor = codegen.magic_tuple()
        types = [*map(_describe_type, arguments), returned]
        variant = _digest([*tools, processor, *types, *self._dependencies.facts])
        return Path(self._numba.locator.get_cache_path(), f"{self._prefix}{variant}.nbc")

    def _remove_outdated(self, folder: Path) -> None:
        for path in folder.glob(f"{self._name}-*.nb[ic]"):
            if not path.name.startswith(self._prefix):
                path.unlink(missing_ok=True)


class _Dependencies:
    """What numba compiles into a kernel: the functions of its package, and the constants, it uses.

    The files cover what a function object does not show, such as its decorator. The facts describe
    the objects in memory, which differ from the files if those were replaced after the import.
    """

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._package = kernel.__module__.partition(".")[0]
        self._visited: set[FunctionType] = set()
        self.files: set[str] = set()
        self.facts: list[object] = [getattr(sys.modules[self._package], "__version__", None)]
        self._add(kernel)

    def _add(self, value: Any) -> None:
        # Kernels and intrinsics wrap the function that was written.
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, FunctionType) and self._is_ours(value.__module__):
            self._add_function(value)
        elif isinstance(value, tuple):
            self.facts.append((getattr(value, "_fields", None), len(value)))
            for item in value:
                self._add(item)
        elif isinstance(value, np.ndarray):
            self.facts.append((value.dtype, value.shape, value.tobytes()))
        elif isinstance(value, ModuleType):
            self.facts.append(value.__name__)
        elif isinstance(value, type | FunctionType):
            self.facts.append((value.__module__, value.__qualname__))
            if self._is_ours(value.__module__):
                self.files.add(str(sys.modules[value.__module__].__file__))
        else:
            self.facts.append(value)

    def _add_function(self, function: FunctionType) -> None:
        self.facts.append((function.__module__, function.__qualname__))
        if function in self._visited:
            return
        self._visited.add(function)
        self.files.add(function.__code__.co_filename)
        names: list[str] = []
        for code in _with_nested(function.__code__):
            names += code.co_names
            self.facts += [code.co_code, code.co_names]
            self._add(tuple(each for each in code.co_consts if not isinstance(each, CodeType)))
        self._add(function.__defaults__)
        self._add(tuple(cell.cell_contents for cell in function.__closure__ or ()))
        # Bytecode lists `module.name` as two names, so each is also sought in the modules found.
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for value in (namespace[name] for name in names if name in namespace):
                self._add(value)
                is_our_module = isinstance(value, ModuleType) and self._is_ours(value.__name__)
                if is_our_module and all(vars(value) is not each for each in namespaces):
                    namespaces.append(vars(value))

    def _is_ours(self, module: str) -> bool:
        return module.partition(".")[0] == self._package


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _describe_type(numba_type: Any) -> object:
    """The name of a named tuple's type leaves out its fields, whose order is compiled in."""
    if isinstance(numba_type, numba.types.BaseNamedTuple):
        return numba_type.instance_class, numba_type.fields, [*map(_describe_type, numba_type)]
    if isinstance(numba_type, numba.types.BaseTuple):
        return [*map(_describe_type, numba_type)]
    return str(numba_type)


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:16]


@cache
def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _write(path: Path, payload: bytes) -> None:
    """A process that reads the file half written finds the checksum wrong, and compiles."""
    # In a shared folder, another user's damaged file can be removed but not written to.
    path.unlink(missing_ok=True)
    try:
        path.write_bytes(hashlib.sha256(payload).digest() + payload)
    except OSError:
        path.unlink(missing_ok=True)
        raise
