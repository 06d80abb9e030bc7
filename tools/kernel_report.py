"""Report each CUDA kernel's registers, spills, widest accesses, division and instructions an element."""

import re
import subprocess
import sys
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path

from sass_loops import Instruction, instructions_a_store, instructions_of

ARCHITECTURES = ("sm_80", "sm_90")
WIDE_BYTES = 16

# Kernels that stream neither activations nor parameters, and so need no wide load: name -> reason.
# A name without template arguments stands for every instance.
NARROW: dict[str, str] = {
    "AddEntries": "scatters top-k's few entries",
    "Augment": "gathers the bytes of cropped and mirrored images",
    "CountCodes": "reads one or two bits an element",
    "Fill": "loads nothing",
    "FindRows": "searches an index",
    "Orthonormalize": "works on PowerSGD's thin factor",
    "TrackStatistics": "reads two numbers a channel",
    "TransposeFilters": "turns a depthwise convolution's few weights round",
}


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: str
    registers: int
    local_bytes: int
    code: list[Instruction]

    @property
    def opcodes(self) -> list[str]:
        return [instruction.opcode for instruction in self.code]

    @property
    def instructions_an_element(self) -> str:
        """From its cheapest choice of activation and operands to its dearest."""
        counts = instructions_a_store(self.code)
        stored_type = (re.findall(r"float|Bfloat16", self.name) or ["float"])[-1]
        elements = WIDE_BYTES // (2 if stored_type == "Bfloat16" else 4)
        return " to ".join(f"{count / elements:.0f}" for count in counts) if counts else "-"

    def named(self, mnemonic: str) -> list[str]:
        return [opcode for opcode in self.opcodes if opcode.split(".")[0] == mnemonic]

    def widest(self, *mnemonics: str) -> int:
        return max((bytes_moved(opcode) for each in mnemonics for opcode in self.named(each)), default=0)

    @property
    def load_bytes(self) -> int:
        # LD and ST are what a pointer gets when nvcc cannot tell where it points.
        return self.widest("LDG", "LDGSTS", "LD")

    @property
    def store_bytes(self) -> int:
        return self.widest("STG", "ST")

    @property
    def spills(self) -> bool:
        return bool(self.local_bytes or self.named("LDL") or self.named("STL"))

    @property
    def divides_in_64_bits(self) -> bool:
        # No instruction divides integers. The routine for a 64-bit / or %, signed or not, has no symbol here,
        # but it starts from a reciprocal taken in floating point. A constant divisor needs no routine.
        return "I2F.U64.RP" in self.opcodes and "F2I.U64.TRUNC" in self.opcodes

    @property
    def excuse(self) -> str | None:
        """Its entry in NARROW."""
        return next((name for name in (self.name, self.name.split("<")[0]) if name in NARROW), None)


def bytes_moved(opcode: str) -> int:
    bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(bits[1]) // 8 if bits else 4


def output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"kernel-report: {command[0]} is missing. Install binutils, and run tools/kernel-report")
    if done.returncode != 0:
        sys.exit(f"kernel-report: {done.stderr.strip()}. Name a FILE that was built with the CUDA back end")
    return done.stdout


def short_name(demangled: str) -> str:
    """The Body of kernel<Body>. Any other kernel keeps its own name, and its template arguments."""
    name = re.sub(r"(\w+|\(anonymous namespace\))::", "", demangled).replace(" >", ">")
    return re.sub(r"^kernel<(.*)>$", r"\1", name)


def read_kernels(file: Path, architecture: str) -> list[Kernel]:
    dump = ("cuobjdump", "--gpu-architecture", architecture, str(file.absolute()))
    usage = re.findall(
        r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)",
        output_of(*dump, "--dump-resource-usage"),
    )
    if not usage:
        sys.exit(f"kernel-report: {file} has no code for {architecture}. Add it to CMAKE_CUDA_ARCHITECTURES")
    listings = re.split(r"Function : (\S+)", output_of(*dump, "--dump-sass"))
    code = dict(zip(listings[1::2], listings[2::2], strict=True))
    names = output_of("c++filt", "--no-params", *(symbol for symbol, *_ in usage)).splitlines()
    kernels = []
    for name, (symbol, registers, stack, local) in zip(names, usage, strict=True):
        instructions = instructions_of(code[symbol])
        if not any(instruction.opcode == "EXIT" for instruction in instructions):
            sys.exit(f"kernel-report: cannot read cuobjdump's listing of {name}. Mend read_kernels")
        local_bytes = int(stack) + int(local)
        kernels.append(Kernel(short_name(name), architecture, int(registers), local_bytes, instructions))
    return kernels


def print_table(kernels: list[Kernel]) -> None:
    rows = [["kernel", "code", "registers", "local bytes", "LDL", "STL", "load", "store", "64-bit division"]]
    rows[0].append("instructions an element")
    for k in kernels:
        numbers = [k.registers, k.local_bytes, len(k.named("LDL")), len(k.named("STL"))]
        numbers += [k.load_bytes, k.store_bytes]
        rows.append([k.name, k.architecture, *map(str, numbers), "yes" if k.divides_in_64_bits else "no"])
        rows[-1].append(k.instructions_an_element)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def faults_of(kernels: list[Kernel]) -> list[str]:
    faults = []
    for k in kernels:
        which = f"{k.name} on {k.architecture}"
        if k.spills:
            faults.append(f"{which} keeps {k.local_bytes} bytes in local memory")
        if k.divides_in_64_bits:
            faults.append(f"{which} divides in 64 bits")
        if k.load_bytes < WIDE_BYTES and k.excuse is None:
            faults.append(f"{which} loads at most {k.load_bytes} bytes at a time, and is not in NARROW")
    needed = {k.excuse for k in kernels if k.load_bytes < WIDE_BYTES}
    return faults + [
        f"NARROW lists {name}, which is gone or wide now" for name in NARROW if name not in needed
    ]


def main() -> None:
    parser = ArgumentParser(prog="tools/kernel-report", description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build/trainctl"
    parser.add_argument(
        "file", nargs="?", type=Path, default=default, metavar="FILE", help="(build/trainctl)"
    )
    parser.add_argument(
        "--check", action="store_true", help="fail on a spill, a 64-bit division, or no 16-byte load"
    )
    options = parser.parse_args()
    if not options.file.is_file():
        parser.error(f"{options.file} is not a file. Run tools/setup, or name an executable or object file")

    kernels = [kernel for each in ARCHITECTURES for kernel in read_kernels(options.file, each)]
    kernels.sort(key=lambda kernel: kernel.name)
    print_table(kernels)
    if not options.check:
        return
    if faults := faults_of(kernels):
        remedy = "Mend those kernels, or the table NARROW in tools/kernel_report.py"
        sys.exit("\n".join(f"kernel-report: {line}" for line in [*faults, remedy]))
    print(f"kernel-report: {len(kernels) // len(ARCHITECTURES)} kernels pass")


if __name__ == "__main__":
    main()
