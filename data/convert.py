"""Turn foreign files into ones that trainctl reads. Arguments: FUNCTION FOLDER, and then pairs
of a file and the name in FOLDER of what it becomes.

conversion.cpp runs this text. A refusal goes to standard output, with exit status 2. No file may run code.
"""

import sys

# The working folder may hold a csv.py or a torch.py of the user's.
sys.path = [folder for folder in sys.path if folder]

import csv
import ctypes
import errno
import importlib
import json
import pickle
import struct
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

CIFAR_IMAGE_BYTES = 3 * 32 * 32
# Where Lightning, timm, torchvision's references and others keep the weights in a checkpoint.
WEIGHT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
# A checkpoint's settings may call into these modules to make their values. The calls are not made.
MODULES_OF_VALUES = ("_codecs", "collections", "datetime", "numpy", "pathlib", "torch")
BUILT_IN_VALUES = ("bytes", "dict", "frozenset", "list", "range", "set", "slice", "tuple")
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")
# Parquet files may unpack as far as archives may.
MOST_EXPANSION, ALWAYS_ALLOWED_BYTES = 100, 200_000_000


class RefusalError(Exception):
    """The whole message for the user, with the file, the cause and the remedy."""


def code_refusal(file: Path, function: str) -> RefusalError:
    return RefusalError(
        f"{file} is a pickle that would run code: it calls {function}. "
        "Get the file from a source that you trust"
    )


@contextmanager
def reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except RefusalError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise  # The cache's disk is full, which is no fault of the file.
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise RefusalError(
            f"{file} is cut, damaged or no {kind} ({cause}). Copy or download it again"
        ) from None


def package(name: str, file: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        top = name.partition(".")[0]
        raise RefusalError(
            f"reading {file} needs {top}, which {sys.executable} lacks. Run `python3 -m pip install {top}`, "
            "or put another python3 first on the PATH"
        ) from None


class ArrayParts:
    """Stands in for NumPy's arrays and types while they are unpickled, and keeps what they are made of."""

    def __init__(self, *arguments: Any) -> None:
        self.parts = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.parts += state

    def values(self) -> memoryview:
        """Those of an array of whole numbers in row order, or of one such number."""
        kind = next(part for part in self.parts if isinstance(part, ArrayParts)).parts[0]
        if any(part is True or (isinstance(part, str) and part == "F") for part in self.parts):
            raise ValueError("an array is in Fortran's order")
        content = max((part for part in self.parts if isinstance(part, (bytes, bytearray))), key=len)
        code: Any = {"u1": "B", "i2": "h", "i4": "i", "i8": "q"}[as_text(kind)]
        return memoryview(content).cast(code)


def as_text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class ArrayUnpickler(pickle.Unpickler):
    def __init__(self, file: Path, stream: Any) -> None:
        super().__init__(stream, encoding="bytes")
        self.file = file

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
            "scalar",
        ):
            return ArrayParts
        raise code_refusal(self.file, f"{module}.{name}")


def whole_numbers(value: Any) -> list[int]:
    if isinstance(value, ArrayParts):
        return list(value.values())
    return [item.values()[0] if isinstance(item, ArrayParts) else item for item in value]


def cifar(targets: dict[Path, Path]) -> None:
    """A batch becomes a file of the binary version, and a file of names a list of them."""
    for file, target in targets.items():
        with reading(file, "pickle of CIFAR"), file.open("rb") as stream:
            batch = {as_text(key): value for key, value in ArrayUnpickler(file, stream).load().items()}
            if "data" not in batch:
                names = batch.get("fine_label_names") or batch["label_names"]
                target.write_text("".join(f"{as_text(name)}\n" for name in names), "utf-8")
                continue
            keys = ["coarse_labels", "fine_labels"] if "fine_labels" in batch else ["labels"]
            labels = list(zip(*(whole_numbers(batch[key]) for key in keys), strict=True))
            pixels = batch["data"].values()
            if pixels.nbytes != len(labels) * CIFAR_IMAGE_BYTES:
                raise ValueError(f"{len(labels)} labels stand beside {pixels.nbytes} bytes of pixels")
            with target.open("wb") as out:
                for index, label in enumerate(labels):
                    out.write(
                        bytes(label) + pixels[index * CIFAR_IMAGE_BYTES : (index + 1) * CIFAR_IMAGE_BYTES]
                    )


def parquet_columns(file: Path, schema: Any) -> tuple[str, str | None, list[str]]:
    """The images' column, the labels' column, and the names that Hugging Face keeps for numbered labels."""
    images = [field.name for field in schema if "binary" in str(field.type)]
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    others = [name for name in schema.names if name not in images]
    labels = [name for name in LABEL_COLUMNS if name in others] or [
        name for name in others if len(others) == 1 or "names" in features.get(name, {})
    ]
    if len(images) != 1 or (len(labels) > 1 and labels[0] not in LABEL_COLUMNS):
        raise RefusalError(
            f"{file} has the columns {', '.join(schema.names)}, and it is unclear which hold the "
            "images and the labels. Keep one column of images, and name the labels' column `label`"
        )
    label = labels[0] if labels else None
    return images[0], label, features.get(label, {}).get("names", [])


def parquet(targets: dict[Path, Path]) -> None:
    """A file's images go into its target folder, and their labels into a labels.csv beside that folder."""
    for number, (file, target) in enumerate(targets.items()):
        library = package("pyarrow.parquet", file)
        target.mkdir(exist_ok=True)
        with reading(file, "parquet file"), target.with_name("labels.csv").open("a", encoding="utf-8") as out:
            table = library.ParquetFile(file)
            image_column, label_column, names = parquet_columns(file, table.schema_arrow)
            room = MOST_EXPANSION * file.stat().st_size + ALWAYS_ALLOWED_BYTES
            writer = csv.writer(out, lineterminator="\n")
            if number == 0:
                writer.writerow(["file", "label"])
            rows = (row for batch in table.iter_batches(64) for row in batch.to_pylist())
            for index, row in enumerate(rows):
                image, label = row[image_column], row.get(label_column)
                content = (image["bytes"] if isinstance(image, dict) else image) or b""
                room -= len(content) + 4096
                if room < 0:
                    raise RefusalError(
                        f"{file} unpacks past the limit for its size. Save its images as files yourself"
                    )
                if isinstance(label, (list, dict)):
                    raise RefusalError(f"{file} gives an image several labels. A classifier takes one")
                # Hugging Face gives the label -1 to the images of a test set whose labels are secret.
                label = (
                    "" if label in (None, -1) else names[label] if names and isinstance(label, int) else label
                )
                # Images are read by their content, whatever their extension.
                name = f"{number:05}-{index:09}.jpg"
                (target / name).write_bytes(content)
                writer.writerow([f"{target.name}/{name}", label])


class Placeholder(dict[Any, Any]):
    """Stands for any object in a checkpoint's settings, and accepts whatever the pickle puts into it."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        pass


def stand_in(file: Path, module: str, name: str) -> type:
    """Takes the place of a class or function that a checkpoint names, so that none of its code runs."""
    top = module.partition(".")[0]
    makes_a_value = top in MODULES_OF_VALUES or name in BUILT_IN_VALUES
    # The members of an enumeration are pickled as calls of their class. Pickles use Python 2's "commands".
    may_be_enumeration = name[:1].isupper() and top not in (*sys.stdlib_module_names, "commands")

    class Inert(type):
        def __call__(cls, *arguments: Any) -> Any:
            if not makes_a_value and not may_be_enumeration:
                raise code_refusal(file, f"{module}.{name}")
            return Placeholder()

    return Inert("StandIn", (), {"__new__": lambda *arguments: Placeholder()})


def tensor_pickle(torch: Any, file: Path) -> Any:
    """A module for torch.load that can make only tensors and dictionaries.

    PyTorch's own weights_only refuses Lightning's settings, and every file from before PyTorch 1.6.
    """

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("collections", "OrderedDict"):
                return OrderedDict
            if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
                return lambda storage, offset, shape, strides, *_: torch._utils._rebuild_tensor(
                    storage, offset, shape, strides
                )
            if (module, name) == ("torch._utils", "_rebuild_parameter"):
                return lambda tensor, *_: tensor
            return stand_in(file, module, name)

    return SimpleNamespace(
        __name__="pickle",
        Unpickler=Unpickler,
        load=lambda stream, **options: Unpickler(stream, **options).load(),
    )


def weights_in(torch: Any, saved: Any) -> dict[str, Any]:
    if not isinstance(saved, dict):
        return {}
    for key in WEIGHT_KEYS:
        if found := weights_in(torch, saved.get(key)):
            return found
    return {name: value for name, value in saved.items() if isinstance(value, torch.Tensor)}


def pytorch(targets: dict[Path, Path]) -> None:
    """A state_dict, alone or in a checkpoint, becomes a safetensors file."""
    ((file, target),) = targets.items()
    torch = package("torch", file)
    with reading(file, "file of PyTorch's"):
        # torch.load would hand such a file to TorchScript, which runs the code in it.
        if b"/constants.pkl" in file.read_bytes():
            raise RefusalError(f"{file} is TorchScript, which would run code. Save the module's state_dict")
        saved = torch.load(file, "cpu", tensor_pickle(torch, file), weights_only=False)
        tensors = weights_in(torch, saved)
        if not tensors:
            raise RefusalError(
                f"{file} holds no state_dict. Save one with torch.save(model.state_dict(), PATH)"
            )
        tensors = {
            name: tensor.float().contiguous()
            for name, tensor in tensors.items()
            if tensor.is_floating_point()
        }
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with target.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            out.write(ctypes.string_at(tensor.data_ptr(), tensor.nbytes))


def main() -> int:
    warnings.simplefilter("ignore")
    function, folder, *pairs = sys.argv[1:]
    targets = {Path(file): Path(folder, name) for file, name in zip(pairs[::2], pairs[1::2], strict=True)}
    try:
        {"cifar": cifar, "parquet": parquet, "pytorch": pytorch}[function](targets)
    except RefusalError as refusal:
        print(refusal)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
