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
from pathlib import Path
from typing import Any

from stream_bayes.support.text import digest

ANY_PROCESSOR = "generic"


def folders() -> list[Path]:
    """All are read, and the first that can be is written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "stream-bayes")]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [Path(__file__).parents[1] / "__pycache__" / "kernels", Path(users, "stream-bayes")]


class KernelCache:
    """What a Numba function asks of its cache. `name` must change whenever the code would."""

    def __init__(self, name: str, allocates: bool) -> None:
        self._name, self._allocates = name, allocates
        self.cache_path = str(folders()[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys

        system, *processor = context.codegen().magic_tuple()
        for target in ((system, *processor), (system, ANY_PROCESSOR, "")):
            for folder in folders():
                # zlib has a checksum, so damaged code is passed over like missing code.
                with contextlib.suppress(Exception):
                    content = zlib.decompress(self._entry(folder, signature, target).load(target))
                    if self._allocates:
                        rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(content))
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
