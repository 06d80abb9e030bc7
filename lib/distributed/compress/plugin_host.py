"""Run a user's codec for plugin_process.cpp, which talks over descriptor 3.

Each frame is its length, then its bytes. A request is a frame of JSON and the frames that it counts. A reply
is a frame that says what went wrong, or an empty one and then the results.
"""

import sys

# The working folder may hold a random.py or a numpy.py of the user's.
sys.path = [folder for folder in sys.path if folder]

import json
import linecache
import os
import signal
import struct
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

LENGTH = struct.Struct("<I")
# In place of a payload's length. The plugin is spared a diverged tensor, and every worker gets NaN.
NOT_FINITE = 0xFFFFFFFF
MOST_BYTES_AN_ELEMENT = 64
MOST_EXTRA_BYTES = 1 << 20


class BadResultError(Exception):
    pass


class Hung(BaseException):
    pass


class Functions:
    """A plugin's two functions, as the object of one tensor."""

    def __init__(self, module: Any, shape: tuple[int, ...]) -> None:
        self.encode = lambda values, context: module.encode(values, context.seed)
        self.decode = lambda payload, context: module.decode(payload, shape, context.seed)


def watched_options(given: dict[str, str], asked: set[Any]) -> dict[str, str]:
    """A dict that adds to `asked` each key that a plugin looks up, or all keys if it is read whole."""

    def watching(name: str, takes_key: bool) -> Callable[..., Any]:
        def method(options: dict[str, str], *arguments: Any, **named: Any) -> Any:
            asked.update(arguments[:1] if takes_key else given)
            return getattr(dict, name)(options, *arguments, **named)

        return method

    by_key = ("__getitem__", "__contains__", "get", "pop", "setdefault")
    as_operand = ("__iter__", "__eq__", "__ne__", "__or__", "__ror__")
    whole = ("copy", "items", "keys", "popitem", "values")
    methods = {name: watching(name, name in by_key) for name in by_key + as_operand + whole}
    methods["__reduce__"] = lambda options: (dict, (options.copy(),))
    # plugin_state.py saves a subclass of this name as a plain dict.
    options: dict[str, str] = type("dict", (dict,), methods)(given)
    return options


def module_of(name: str, path: str, source: bytes) -> Any:
    lines = source.decode("utf-8-sig", "replace").splitlines(keepends=True)
    linecache.cache[path] = (len(source), None, lines, path)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def context_of(request: dict[str, Any], worker: int, tensor: int) -> Any:
    return types.SimpleNamespace(
        **request["context"] | {"worker": worker}, seed=request["seeds"][worker][tensor]
    )


def pieces_of(payload: bytes) -> Iterator[bytes | None]:
    """Each tensor's payload, or None for a tensor that was not finite."""
    at = 0
    while at < len(payload):
        (length,) = LENGTH.unpack_from(payload, at)
        at += LENGTH.size
        yield None if length == NOT_FINITE else payload[at : (at := at + length)]


class Host:
    def __init__(self) -> None:
        self.doing = "as it was loaded"
        self.np: Any = None
        self.module: Any = None
        self.states: Any = None  # plugin_state.py, which can be loaded only once NumPy is known to be there.
        self.is_class = False
        self.options: dict[str, str] = {}
        self.codecs: dict[str, Any] = {}
        self.fingerprints: dict[str, bytes] = {}

    def load(self, request: dict[str, Any], source: bytes, states: bytes) -> list[bytes]:
        try:
            import numpy
        except ImportError:
            raise BadResultError(f"{sys.executable} has no NumPy. Install it, or change the PATH") from None
        self.np = numpy
        self.states = module_of("trainctl_plugin_state", "<plugin_state>", states)
        sys.path.append(os.path.dirname(request["path"]))
        self.module = module_of("trainctl_plugin", request["path"], source)
        self.options = request["options"]
        has_functions = all(callable(getattr(self.module, name, None)) for name in ("encode", "decode"))
        self.is_class = not has_functions and isinstance(getattr(self.module, "Codec", None), type)
        if self.is_class:
            holder, calls = (
                self.module.Codec,
                ("encode(self, values, context)", "decode(self, payload, context)"),
            )
        else:
            holder, calls = self.module, ("encode(values, seed)", "decode(payload, shape, seed)")
        for call in calls:
            if not callable(getattr(holder, call.partition("(")[0], None)):
                raise BadResultError(
                    f"its class has no method {call}. Define one"
                    if self.is_class
                    else f"it has no function {call}. Define one, or a class Codec"
                )
        if self.options and not self.is_class:
            raise BadResultError("only a class Codec takes --gc-option, and it has functions. Drop the flag")
        return []

    def open(self, request: dict[str, Any]) -> list[bytes]:
        given = request["feedback"]
        needed = getattr(self.module.Codec, "feedback", given) if self.is_class else given
        if given is not None and needed != given:
            raise BadResultError(
                f"its class is written for --gc-feedback {needed}, not {given:g}. Add that flag"
            )
        asked: set[Any] = set()
        handed_out = []
        for tensor in request["tensors"]:
            name, shape = tensor["name"], tuple(tensor["dims"])
            self.doing = f"in __init__, on {name}"
            options = watched_options(self.options, asked)
            handed_out.append(weakref.ref(options))
            self.codecs[name] = (
                self.module.Codec(name, shape, options) if self.is_class else Functions(self.module, shape)
            )
            del options
        # An object that keeps its options may read any of them at any step.
        may_ask_later = request["leaves_tensors_out"] or any(kept() is not None for kept in handed_out)
        if not may_ask_later and (unread := sorted(self.options.keys() - asked)):
            self.doing = "in __init__"
            known = ", ".join(sorted(map(str, asked))) or "none"
            raise BadResultError(
                f"it never reads --gc-option {unread[0]}. The options that it reads are {known}. "
                "Correct the key, or drop the flag"
            )
        self.fingerprints = self.states.fingerprints(self.module)
        return []

    def save(self, _request: dict[str, Any]) -> list[bytes]:
        self.doing = "as it was saved"
        now = self.states.fingerprints(self.module)
        strays = sorted(name for name in now if now[name] != self.fingerprints.get(name))
        if not self.is_class:
            return [self.states.pack({}, strays) if strays else b""]
        if strays:
            raise BadResultError(
                f"it keeps state in {', '.join(strays)}, which no save holds. Keep state in attributes "
                "of self, and a table that never changes behind functools.cache"
            )
        try:
            return [self.states.pack(self.codecs, [])]
        except self.states.UnsavableError as error:
            raise BadResultError(error) from None

    def restore(self, _request: dict[str, Any], state: bytes) -> list[bytes]:
        self.doing = "as it was resumed"
        try:
            return [", ".join(self.states.unpack(self.codecs if self.is_class else {}, state)).encode()]
        except Exception as error:
            raise BadResultError(f"its saved state is damaged ({error!r}). Start the run again") from None

    def tensors_in(self, flat: Any, tensors: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Views in PyTorch's shape, of memory that has the second dimension last."""
        for tensor in tensors:
            dims = tensor["dims"]
            ours = flat[tensor["offset"] :][: tensor["count"]]
            if len(dims) == 4:
                yield tensor["name"], self.np.moveaxis(ours.reshape(dims[:1] + dims[2:] + dims[1:2]), -1, 1)
            else:
                yield tensor["name"], ours.reshape(dims)

    def encode(self, request: dict[str, Any], values: bytes) -> list[bytes]:
        pieces = []
        tensors = self.tensors_in(self.np.frombuffer(values, "float32"), request["tensors"])
        for index, (name, tensor) in enumerate(tensors):
            if not self.np.isfinite(tensor).all():
                pieces.append(LENGTH.pack(NOT_FINITE))
                continue
            self.doing = f"in encode, on {name}"
            payload = self.codecs[name].encode(
                tensor.copy(), context_of(request, request["context"]["worker"], index)
            )
            if not isinstance(payload, bytes | bytearray | memoryview):
                raise BadResultError(f"it returned {type(payload).__name__}. Return bytes, as tobytes() does")
            payload = bytes(payload)
            if len(payload) > min(MOST_BYTES_AN_ELEMENT * tensor.size + MOST_EXTRA_BYTES, 1 << 30):
                raise BadResultError(
                    f"it returned {len(payload):,} bytes for {tensor.size:,} values. Send less"
                )
            pieces += [LENGTH.pack(len(payload)), payload]
        return [b"".join(pieces)]

    def checked(self, values: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(values, self.np.ndarray):
            raise BadResultError(f"it returned {type(values).__name__}. Return a NumPy array of float32")
        if values.dtype != self.np.float32:
            raise BadResultError(f"it returned {values.dtype}. Return float32, as astype(np.float32) does")
        if values.shape != shape:
            raise BadResultError(f"it returned the shape {values.shape}. Reshape that to {shape}")
        if not self.np.isfinite(values).all():
            raise BadResultError("it returned NaN or infinity for finite values. Look for a division by zero")
        return values

    def combined(self, name: str, decoded: list[Any], context: Any) -> Any:
        codec = self.codecs[name]
        if not hasattr(codec, "combine") or not all(self.np.isfinite(values).all() for values in decoded):
            return sum(decoded)
        self.doing = f"in combine, on {name}"
        return self.checked(codec.combine(decoded, context), decoded[0].shape)

    def decode(self, request: dict[str, Any], *payloads: bytes) -> list[bytes]:
        """What all workers' values combine to, and this worker's own."""
        total, own = self.np.zeros((2, request["count"]), "float32")
        pieces = [pieces_of(payload) for payload in payloads]
        owns = self.tensors_in(own, request["tensors"])
        for index, (name, tensor) in enumerate(self.tensors_in(total, request["tensors"])):
            self.doing = f"in decode, on {name}"
            decoded = []
            for worker, piece in enumerate(map(next, pieces)):
                if piece is None:
                    decoded.append(self.np.full_like(tensor, self.np.nan))
                    continue
                values = self.codecs[name].decode(piece, context_of(request, worker, index))
                # A plugin may decode every payload into one array of its own.
                decoded.append(self.checked(values, tensor.shape).copy())
            next(owns)[1][...] = decoded[request["context"]["worker"]]
            # All workers must combine alike, so all are told the same, as if they were the first.
            tensor[...] = self.combined(name, decoded, context_of(request, 0, index))
        return [total.tobytes(), own.tobytes()]

    def answer(self, request: dict[str, Any], frames: list[bytes]) -> list[bytes]:
        try:
            return [b"", *getattr(self, request["call"])(request, *frames)]
        except BaseException as error:
            return [f"{self.doing}: {describe(error)}".encode(errors="replace")]


def describe(error: BaseException) -> str:
    """The cause, then the traceback without this script's own lines."""
    if isinstance(error, BadResultError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
    cause = f"it raised {type(error).__name__}. Mend it"
    if isinstance(error, Hung):
        cause = "it gave no answer in time. Mend it, or raise --timeout"
    elif isinstance(error, SystemExit):
        cause = "it exited. Return a result instead"
    return f"{cause}\n{''.join(report.format())}".rstrip()


def interrupt(_number: int, _frame: object) -> None:
    raise Hung


def main() -> None:
    # A scheduler signals every process of a job, and the step under way must still end.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, interrupt)
    os.set_inheritable(3, False)
    host = Host()
    with open(3, "rb") as requests, open(os.dup(3), "wb") as replies:

        def read() -> bytes:
            return requests.read(struct.unpack("<Q", requests.read(8))[0])

        while requests.peek(1):
            request = json.loads(read())
            for frame in host.answer(request, [read() for _ in range(request["frames"])]):
                replies.write(struct.pack("<Q", len(frame)) + frame)
            replies.flush()


if __name__ == "__main__":
    main()
