"""Registers, spills and machine instructions of the CUDA kernels. It needs no GPU.

    pip install nvidia-cuda-nvdisasm
    python -m bench.kernel_report [--arch sm_90]

The counts are read from the disassembly. They bound the speed, but do not measure it.
"""

import argparse
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from sbbgpu.backends.cuda_plan import POINTS, Tuning
from sbbgpu.backends.cuda_source import OPTIONS, interpret_source, tables_source
from sbbgpu.backends.cuda_trees import trees_source
from sbbgpu.programs.operators import OPERATORS

_FETCHES = ("read_feature", "read_slot", "read_register")
_INSTRUCTION = r" */\*[0-9a-f]+\*/"


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    kernels: dict[str, tuple[int, int]]  # each one's registers and stack frame, spills included

    @property
    def local_bytes(self) -> int:
        return max(frame for _, frame in self.kernels.values())


def why_no_nvrtc() -> str | None:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        return f"NVRTC is not available: {error}"
    return None


def compile_kernel(source: str, arch: str) -> Compiled:
    """Compile with NVRTC and the options that CuPy would use."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def read(what: str) -> bytes:
        buffer = b" " * getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    options = [*OPTIONS, "-ftz=true", f"-arch={arch}", "-lineinfo", "--ptxas-options=-v"]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append("--no-cache")  # a cached result comes without the assembler's report
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = read("ProgramLog").decode()
    if status or "warning" in log:
        raise RuntimeError(log)
    pattern = r"(?s)entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers"
    kernels = {name: (int(used), int(frame)) for name, frame, used in re.findall(pattern, log)}
    compiled = Compiled(read("CUBIN"), read("PTX").decode(), kernels)
    nvrtc.nvrtcDestroyProgram(program)
    return compiled


def disassemble(cubin: bytes) -> str:
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm")
    tool = next(wheels, None) or shutil.which("nvdisasm")
    if tool is None:
        raise SystemExit("nvdisasm is missing: pip install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        command = [tool, "-c", "-gi", path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def count_instructions(source: str, listing: str) -> Counter[str]:
    """Count the machine instructions in the loop over operator steps, by the function they serve.

    The slow path of division is left out. "dispatch" has every comparison of the opcode and of the
    operands' kinds, although one step meets only some of them.
    """
    functions = [""]  # the function that each line lies in
    for line in source.splitlines():
        head = re.match(r"(?:INLINE [\w ]+ )?(\w+)\(", line)
        functions.append(head[1] if head else functions[-1])
    parts = {*_FETCHES, "write_slot", *(f"operator_{op.name}" for op in OPERATORS.values())}
    counts: Counter[str] = Counter()
    origin: set[str] = set()  # an instruction's function, and those that it was inlined into
    was_instruction = False
    for text in _without_slow_paths(listing).splitlines():
        if "//## File" in text:
            named = {functions[int(number)] for number in re.findall(r"line (\d+)", text)}
            origin, was_instruction = named if was_instruction else origin | named, False
        elif re.match(_INSTRUCTION, text):
            was_instruction = True
            if "run_operators" in origin:
                counts[min(origin & parts, default="dispatch")] += 1
    return counts


def _without_slow_paths(listing: str) -> str:
    """Drop the slow path of division, and the calls to it that follow each range check."""
    listing = re.sub(r"(?ms)^\$__internal\S+:.*", "", listing)
    return re.sub(
        r"(?s)(FCHK.*?BRA[^\n]*\n)(.*?CALL.*?\n)(?=\.L_x)",
        lambda match: match[1] + re.sub(f"(?m)^{_INSTRUCTION}.*", "", match[2]),
        listing,
    )


def summarise(points: int, arch: str) -> dict[str, float]:
    source = interpret_source(points, Tuning().warps)
    compiled = compile_kernel(source, arch)
    counts = count_instructions(source, disassemble(compiled.cubin))
    operators = {op.name: counts[f"operator_{op.name}"] / points for op in OPERATORS.values()}
    overheads = {name: counts[name] / points / 2 for name in _FETCHES}  # a copy for each operand
    overheads |= {name: counts[name] / points for name in ("write_slot", "dispatch")}
    mean = sum(operators.values()) / len(operators)
    return {
        "points per thread": points,
        "registers": compiled.kernels["interpret"][0],
        "stack and spill bytes": compiled.local_bytes,
        **operators,
        **overheads,
        "mean step on a feature": mean + overheads["read_feature"] + overheads["dispatch"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Registers, spills and machine instructions.")
    parser.add_argument("--arch", default="sm_90")
    arch = parser.parse_args().arch
    if reason := why_no_nvrtc():
        raise SystemExit(reason)
    columns = [summarise(points, arch) for points in POINTS]
    print(f"{arch}; from the fourth row on, machine instructions per point")
    for name in columns[0]:
        print(f"{name:24}", *(f"{round(column[name], 1):6}" for column in columns))
    print("\nOther kernels: registers, and stack and spill bytes")
    for source in (tables_source(), trees_source()):
        for name, (registers, local_bytes) in compile_kernel(source, arch).kernels.items():
            print(f"{name:24} {registers:6} {local_bytes:6}")


if __name__ == "__main__":
    main()
