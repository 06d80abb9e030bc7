"""Save and restore the objects of a user's codec, and find what it keeps elsewhere.

A state is a length of eight bytes, an .npz archive of that length, and zeros up to a multiple of four. The
archive's first array is JSON that describes every attribute. Reading it runs no code.
"""

import hashlib
import io
import json
import pickle
import struct
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

STATE_LENGTH = struct.Struct("<Q")
SEQUENCES = {"list": list, "tuple": tuple}


class UnsavableError(Exception):
    pass


def described(value: Any, arrays: list[Any], place: str) -> Any:
    """As JSON, in which a list is a kind and its content. Arrays are added to `arrays`."""
    if isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return ["scalar" if isinstance(value, np.generic) else "array", len(arrays) - 1]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in SEQUENCES.values():
        return [type(value).__name__, [described(item, arrays, place) for item in value]]
    if isinstance(value, dict) and type(value).__name__ == "dict":  # The options are of a subclass.
        return ["dict", [described(item, arrays, place) for item in value.items()]]
    raise UnsavableError(
        f"its attribute {place} holds a {type(value).__name__}, which no save can hold. Keep only arrays, "
        "numbers and strings, or lists, tuples and dicts of them, and draw random numbers from context.seed"
    )


def rebuilt(description: Any, arrays: list[Any]) -> Any:
    if not isinstance(description, list):
        return description
    kind, content = description
    if kind in ("array", "scalar"):
        return arrays[content] if kind == "array" else arrays[content][()]
    items = [rebuilt(item, arrays) for item in content]
    return dict(items) if kind == "dict" else SEQUENCES[kind](items)


def pack(objects: dict[str, Any], strays: list[str]) -> bytes:
    """`strays` name what the plugin has changed outside its objects."""
    arrays: list[Any] = []
    attributes = {}
    for tensor, codec in objects.items():
        if hasattr(codec, "__slots__"):
            raise UnsavableError("its class has __slots__, which no save can hold. Remove them")
        attributes[tensor] = {name: described(value, arrays, name) for name, value in vars(codec).items()}
    text = json.dumps({"objects": attributes, "strays": strays}).encode()
    archive = io.BytesIO()
    np.savez(archive, np.frombuffer(text, np.uint8), *arrays)
    length = archive.tell()
    return STATE_LENGTH.pack(length) + archive.getvalue() + bytes(-length % 4)


def unpack(objects: dict[str, Any], state: bytes) -> list[str]:
    """Gives the objects their saved attributes and no others, and returns the state's strays."""
    (length,) = STATE_LENGTH.unpack_from(state)
    with np.load(io.BytesIO(state[STATE_LENGTH.size :][:length]), allow_pickle=False) as archive:
        text, *arrays = (archive[f"arr_{index}"] for index in range(len(archive.files)))
    saved = json.loads(text.tobytes())
    for tensor, codec in objects.items():
        vars(codec).clear()
        vars(codec).update({name: rebuilt(item, arrays) for name, item in saved["objects"][tensor].items()})
    return list(saved["strays"])


def variables_of(holder: Any, prefix: str, module: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Of a module, and of the classes and functions that it defines."""
    members = {name: value for name, value in vars(holder).items() if not name.startswith("__")}
    if isinstance(holder, types.FunctionType):
        members["defaults"] = (holder.__defaults__, holder.__kwdefaults__)
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                members[name] = cell.cell_contents
    for name, value in members.items():
        if not isinstance(value, type | types.FunctionType):
            yield prefix + name, value
        elif value.__module__ == module and id(value) not in seen:
            seen.add(id(value))
            yield from variables_of(value, f"{prefix}{name}.", module, seen)


def fingerprints(module: types.ModuleType) -> dict[str, bytes]:
    """Of the variables that lie outside the codec's objects. Modules and open files have none."""
    found = {}
    for name, value in variables_of(module, "", module.__name__, set()):
        try:
            found[name] = hashlib.sha256(pickle.dumps(value)).digest()
        except Exception:  # Each type that cannot be pickled says so in a way of its own.
            continue
    return found
