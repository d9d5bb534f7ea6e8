"""Finds and keeps compiled code, in place of Numba's `cache=True`.

That passes over a folder which it cannot write, fails at every start on a damaged file, and imports
the whole compiler to load one (0.2 s). Numba has no public way to change this, so its version is
capped.
"""

import contextlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stream_bayes.errors import OutputError
from stream_bayes.support.text import digest

_NAME = "stream-bayes"
BESIDE_PACKAGE = Path(__file__).parents[1] / "__pycache__" / _NAME


def folders() -> list[Path]:
    """The cache's folders. All are read, and the first writable one is written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, _NAME)]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [BESIDE_PACKAGE, Path(users, _NAME)]


def _common_processor(features: str) -> str:
    """Code for the machine's own model of processor would be of no use on another."""
    return "x86-64-v3" if "+avx2" in features else "generic"


def fill_for_others() -> Path:
    """From now on, compile for any similar machine and keep to one folder, which is returned."""
    from numba import config
    from numba.core.codegen import get_host_cpu_features

    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["NUMBA_CACHE_DIR"] = str(folder.parent)
                if not config.CPU_NAME:
                    processor = _common_processor(get_host_cpu_features())
                    os.environ.update(NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")
                config.reload_config()
                return folder
    raise OutputError(f"cannot write {folder}. Set NUMBA_CACHE_DIR to a folder that can be.")


class KernelCache:
    """What a Numba function asks of its cache. `name` must change whenever the code would."""

    def __init__(self, name: str, allocates: bool, before_compiling: Callable[[], None]) -> None:
        self._name, self._allocates, self._before_compiling = name, allocates, before_compiling
        self.cache_path = str(folders()[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys

        system, _, features = own = context.codegen().magic_tuple()
        for target in (own, (system, _common_processor(features), "")):
            for folder in folders():
                # zlib has a checksum, so damaged code is passed over like missing code.
                with contextlib.suppress(Exception):
                    content = zlib.decompress(self._entry(folder, signature, target).load(target))
                    if self._allocates:
                        rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(content))
        self._before_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if result.library.has_dynamic_globals:  # it holds addresses in this process
            return
        content, target = zlib.compress(dumps(result._reduce()), 1), result.codegen.magic_tuple()
        for folder in folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                entry = self._entry(folder, signature, target)
                entry.flush()  # its index may be damaged
                entry.save(target, content)
                return

    def _entry(self, folder: Path, signature: Any, target: tuple[str, ...]) -> Any:
        """Files of its own, so that processes which compile at once cannot mix up an index."""
        from numba import config
        from numba.core.caching import IndexDataCacheFile

        key = digest([str(signature), target, sys.implementation.cache_tag, config.BOUNDSCHECK])
        return IndexDataCacheFile(str(folder), f"{self._name}-{key[:16]}", key)
