"""CUDA kernels compiled for the host, and launched with the checks that CuPy leaves out."""

import atexit
import ctypes
import functools
import os
import platform
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.emulation.arrays import DeviceArray

_SCALARS = {"long long": int, "float": np.float32}
_POINTEES = {
    "float": [np.float32],
    "double": [np.float64],
    "int": [np.int32],
    "int4": [np.int64],
    "long long": [np.int64],
    "unsigned char": [np.uint8],
    "unsigned long long": [np.uint64],
    "void": [np.float32, np.float64, np.int32, np.int64],
}
_BUILD_LOCK = threading.Lock()


class KernelFault(AssertionError):
    """A sanitizer stopped a kernel. The message is its report."""


def why_unavailable():
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        return "the emulation needs Linux on x86-64 or Arm"
    return None if shutil.which("g++") else "the emulation needs g++"


@functools.cache
def _build(source, name, options, sanitizers):
    folder = Path(tempfile.mkdtemp(prefix="sbbgpu-emulation-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)self->shared;", source)
    (folder / "kernel.cpp").write_text(
        f'#include "{"threads.h" if sanitizers else "fibers.h"}"\n{source}\n'
        f"static void entry(const long long* arguments) {{ call({name}, arguments); }}\n"
    )
    command = ["g++", "-std=c++20", "-march=native", "-fno-strict-aliasing"]
    command += ["-ffp-contract=" + ("off" if "--fmad=false" in options else "fast")]
    if sanitizers:
        command += ["-O1", "-pthread", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    else:
        command += ["-O2", "-shared", "-fPIC"]
    command += [f"-I{Path(__file__).parent}", "kernel.cpp", "-o", "kernel"]
    built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder / "kernel"


def _word(number):
    return number if type(number) is int else int(number.view(np.uint32))


class Kernel:
    """Stands in for `cupy.RawKernel`."""

    def __init__(self, source, name, options, gpu):
        self.name, self.gpu = name, gpu
        self.max_dynamic_shared_size_bytes = min(48 * 1024, gpu.shared_bytes)
        head = re.search(rf'extern "C" __global__ void [^;{{]*?\b{name}\((.*?)\)', source, re.S)
        self.parameters = [
            re.fullmatch(r"(const )?([\w ]+?)(\*?) (\w+)", text.strip()).groups()
            for text in head[1].split(",")
        ]
        bound = re.search(r"MAX_WARPS = (\d+)", source)
        self.max_threads = 32 * int(bound[1]) if bound else 1024
        with _BUILD_LOCK:
            self.binary = _build(source, name, options, gpu.sanitizers)

    def __call__(self, grid, block, arguments, *, shared_mem=0):
        (blocks,), (threads,) = grid, block
        assert type(blocks) is type(threads) is type(shared_mem) is int
        assert 0 < blocks < 2**31 and 0 < threads <= self.max_threads and threads % 32 == 0
        assert 0 <= shared_mem <= self.max_dynamic_shared_size_bytes <= self.gpu.shared_bytes
        assert len(arguments) == len(self.parameters), "wrong number of arguments"
        for argument, (const, kind, is_pointer, name) in zip(
            arguments, self.parameters, strict=True
        ):
            if is_pointer:
                assert isinstance(argument, DeviceArray), f"{name} is not on the device"
                assert argument.dtype in _POINTEES[kind], f"{name} holds {argument.dtype}"
                assert argument.device.id == self.gpu.current, f"{name} is on another device"
                argument.allocation.use(writes=not const)
            else:
                assert type(argument) is _SCALARS[kind], f"{name} is {type(argument).__name__}"
        self.gpu.launches.append((self.name, blocks, threads, shared_mem))
        run = self._run_program if self.gpu.sanitizers else self._run_library
        run((blocks, threads, shared_mem), arguments)

    def _run_library(self, geometry, arguments):
        values = [
            x.memory.ctypes.data if isinstance(x, DeviceArray) else _word(x) for x in arguments
        ]
        run = ctypes.CDLL(self.binary).run
        run.argtypes = [ctypes.c_uint, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p]
        run(*geometry, (ctypes.c_longlong * len(values))(*values))

    def _run_program(self, geometry, arguments):
        """Copy the allocations to a process of their own and back, as threads.h describes."""
        arrays = [x for x in arguments if isinstance(x, DeviceArray)]
        allocations = {id(x.allocation): x.allocation.bytes for x in arrays}
        message = [np.array([*geometry, len(allocations), len(arguments)], np.int64)]
        for allocation in allocations.values():
            message += [np.int64(allocation.size), allocation]
        for x in arguments:
            if isinstance(x, DeviceArray):
                offset = x.memory.ctypes.data - x.allocation.bytes.ctypes.data
                message.append(np.int64([list(allocations).index(id(x.allocation)), offset]))
            else:
                message.append(np.int64([-1, _word(x)]))
        settings = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
        done = subprocess.run(
            [self.binary],
            input=b"".join(part.tobytes() for part in message),
            capture_output=True,
            env=os.environ | settings,
            timeout=120,
        )
        if done.returncode:
            raise KernelFault(done.stderr.decode())
        start = 0
        for allocation in allocations.values():
            allocation[:] = np.frombuffer(done.stdout, np.uint8, allocation.size, start)
            start += allocation.size
