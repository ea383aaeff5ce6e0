"""What a result must record to be compared with another."""

import contextlib
import hashlib
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from llvmlite import binding

from sbbgpu.backends.cuda_setup import describe_cuda
from sbbgpu.backends.threads import count_threads

_PACKAGE = Path(__file__).parents[1]


def describe_machine(n_jobs: int | None) -> dict[str, Any]:
    """`commit` is None outside a checkout, where `source` still tells two copies apart."""
    versions = {found.name: found.version for found in metadata.distributions()}
    source = b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return {
        "cpu": binding.get_host_cpu_name(),
        "threads": count_threads(n_jobs),
        "gpus": {name: description for name, works, description in describe_cuda() if works},
        "system": platform.platform(),
        "python": platform.python_version(),
        **{name: versions.get(name) for name in ("numpy", "numba", "llvmlite", "sbbgpu")},
        "commit": _commit(),
        "source": hashlib.sha256(source).hexdigest()[:12],
    }


def _commit() -> str | None:
    if (_PACKAGE.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.check_output(command, cwd=_PACKAGE, text=True).strip()
    return None
