"""The stored form of every saved state and checkpoint: a zip of JSON and arrays, with no pickle.

`state.json` holds the format's version, what kind of state this is, and a tree of JSON values.
Each array, frame or byte string in the tree is a member of its own, which the zip checksums.
"""

import contextlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from stream_bayes.errors import StateError, suggestion
from stream_bayes.support.files import replacing
from stream_bayes.support.types import State

FORMAT_VERSION = 2
CHECKPOINT_FILE = "checkpoint.zip"
_MEMBER = "$member"
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError)


def dump(state: State, kind: str, file: Path | IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def as_member(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            suffix = {np.ndarray: "npy", pl.DataFrame: "arrow", bytes: "bytes"}[type(value)]
            name = f"{len(archive.filelist)}.{suffix}"
            with archive.open(name, "w", force_zip64=True) as member:
                if suffix == "npy":
                    np.save(member, value, allow_pickle=False)
                elif suffix == "arrow":
                    # Polars would join the chunks on threads, which a forked process lacks.
                    whole = pl.DataFrame([column.rechunk() for column in value])
                    member.write(whole.write_ipc_stream(None).getbuffer())
                else:
                    member.write(value)
            return {_MEMBER: name}

        tree = {"format_version": FORMAT_VERSION, "kind": kind, "state": state}
        archive.writestr("state.json", json.dumps(tree, default=as_member))


def to_bytes(state: State, kind: str) -> bytes:
    dump(state, kind, file := io.BytesIO())
    return file.getvalue()


def save(state: State, kind: str, path: Path) -> None:
    """Atomically and durably."""
    with replacing(path, durable=True) as draft:
        dump(state, kind, draft)


def load(file: Path | IO[bytes], *kinds: str) -> State:
    name = file if isinstance(file, Path) else "the state"
    try:
        with zipfile.ZipFile(file) as archive:

            def from_member(node: dict[str, Any]) -> Any:
                if node.keys() != {_MEMBER}:
                    return node
                data = archive.read(node[_MEMBER])
                if node[_MEMBER].endswith(".npy"):
                    return np.load(io.BytesIO(data), allow_pickle=False)
                return pl.read_ipc_stream(data) if node[_MEMBER].endswith(".arrow") else data

            tree = json.loads(archive.read("state.json"), object_hook=from_member)
            version, kind = tree["format_version"], tree["kind"]
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise StateError(f"cannot read {name}: {error.strerror}") from error
    except _DAMAGE as error:
        raise StateError(f"{name} is damaged, or is not a stream-bayes state ({error})") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise StateError(f"{name} has format version {version}. Upgrade stream-bayes to read it.")
    if kind not in kinds:
        raise StateError(f"{name} holds a saved {kind}, not {' or '.join(kinds)}")
    state: State = tree["state"]
    if version == 1:
        from stream_bayes.storage import format1

        return format1.upgraded(state)
    return state


def kind_of(path: Path) -> str | None:
    """None if `load` would refuse the file."""
    with contextlib.suppress(*_DAMAGE, TypeError), zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read("state.json"))["kind"])
    return None


def load_saved(path: Path) -> State:
    """A saved state, or the one in a checkpoint's folder, which a run only ever replaces whole."""
    state = load(path / CHECKPOINT_FILE if path.is_dir() else path, "posteriors", "checkpoint")
    for name, ended in state.get("ended", {}).items():  # with the last periods of `count_per`
        models_in(state)[name].update(ended)
    return state


def models_in(state: State) -> dict[str, State]:
    """By name. A lone model has none, and its state stands at the top of the tree."""
    models: dict[str, State] = state.get("models") or {"": state}
    return models


def with_models(models: dict[str, State]) -> State:
    return models.get("") or {"models": models}


def model_in(state: State, name: str | None) -> State:
    """The one with this name, which may be left out if there is no other."""
    models = models_in(state)
    if name not in models and (name or len(models) > 1):
        hint = "Its one model has no name." if "" in models else suggestion(name or "", models)
        raise StateError(f"name one of the state's models. {hint}")
    return models[name or next(iter(models))]
