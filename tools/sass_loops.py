"""Count the instructions that a kernel's streaming loop spends on what it stores."""

import re
from dataclasses import dataclass

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?([A-Z][\w.]*)([^;]*);")
WIDE_STORES = ("STG", "ST")
WIDE_LOADS = ("LDG", "LD")


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    is_conditional: bool
    target: int | None

    @property
    def mnemonic(self) -> str:
        return self.opcode.split(".")[0]

    @property
    def falls_through(self) -> bool:
        return self.is_conditional or self.mnemonic not in ("BRA", "BRX", "BRXU", "EXIT", "RET")

    def is_wide(self, mnemonics: tuple[str, ...]) -> bool:
        return self.mnemonic in mnemonics and "128" in self.opcode.split(".")


def instructions_of(listing: str) -> list[Instruction]:
    found = []
    for address, predicate, opcode, operands in INSTRUCTION.findall(listing):
        is_branch = opcode.split(".")[0] == "BRA"
        # A branch may also have its condition as an operand before its target.
        is_conditional = bool(predicate) or (is_branch and "," in operands)
        target = int(operands.replace(",", " ").split()[-1], 16) if is_branch else None
        found.append(Instruction(int(address, 16), opcode, is_conditional, target))
    return found


@dataclass(frozen=True)
class Paths:
    """Of the ways to an instruction, those with the most wide stores and then loads, as for whole packs."""

    stores: int = 0
    loads: int = 0
    shortest: int = 0
    longest: int = 0

    def through(self, instruction: Instruction) -> "Paths":
        return Paths(
            self.stores + instruction.is_wide(WIDE_STORES),
            self.loads + instruction.is_wide(WIDE_LOADS),
            self.shortest + 1,
            self.longest + 1,
        )

    def joined(self, other: "Paths") -> "Paths":
        if (self.stores, self.loads) != (other.stores, other.loads):
            return max(self, other, key=lambda paths: (paths.stores, paths.loads))
        return Paths(
            self.stores, self.loads, min(self.shortest, other.shortest), max(self.longest, other.longest)
        )


def paths_through(body: list[Instruction]) -> Paths:
    """From the first instruction of a loop to its last."""
    targets = {each.target for each in body}
    # The listing lacks the tables of indirect branches. Their cases are what nothing else leads to.
    cases = [
        each.address
        for before, each in zip(body, body[1:], strict=False)
        if not before.falls_through and each.address not in targets
    ]
    reached = {body[0].address: Paths()}
    for each, following in zip(body, body[1:], strict=False):
        if each.address not in reached:
            continue
        paths = reached[each.address].through(each)
        successors = [following.address] if each.falls_through else []
        successors += [each.target] if each.target is not None else []
        successors += [case for case in cases if case > each.address and each.mnemonic.startswith("BRX")]
        for address in successors:
            reached[address] = reached.get(address, paths).joined(paths)
    return reached.get(body[-1].address, Paths()).through(body[-1])


def instructions_a_store(code: list[Instruction]) -> tuple[float, float] | None:
    """The fewest and the most for each 16 bytes, in the innermost loop that stores the most of them."""
    loops = [(each.target, each.address) for each in code if each.target and each.target <= each.address]
    innermost = [
        paths_through([each for each in code if first <= each.address <= last])
        for first, last in loops
        if not any(first < start and end < last for start, end in loops)
    ]
    best = max(innermost, key=lambda paths: paths.stores, default=Paths())
    return (best.shortest / best.stores, best.longest / best.stores) if best.stores else None
