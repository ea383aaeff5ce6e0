"""Output files are checked early, and a failure never damages an earlier one."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from sbbgpu.writing import check_writable, replacing, write_atomically

# A limit on file size fails a write in the kernel, as a full disk does.
FULL_DISK = """
import resource, sys
from sbbgpu import load, workflow
from sbbgpu.cli import main
from sbbgpu.writing import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for write in (lambda: write_atomically("old", bytes(9000)), lambda: load(sys.argv[1]).save("old")):
    try:
        write()
    except OSError as error:
        print(error)
main(["convert", "rows.npy", "-o", "old"])
"""


def test_a_full_disk_leaves_the_old_file_and_gets_a_message(tmp_path, request):
    (tmp_path / "old").write_text("precious")
    np.save(tmp_path / "rows.npy", np.ones((5000, 3)))
    root = request.config.rootpath
    command = [sys.executable, "-B", "-c", FULL_DISK, root / "tests/models/stored/v1_classifier.h5"]
    environment = os.environ | {"PYTHONPATH": str(root)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    message = f"[Errno {errno.EFBIG}] {os.strerror(errno.EFBIG)}: 'old'\n"
    assert (result.stdout, result.stderr, result.returncode) == (
        2 * message,
        f"Error: {message}",
        1,
    )
    assert (tmp_path / "old").read_text() == "precious"
    assert sorted(os.listdir(tmp_path)) == ["old", "rows.npy"]


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), replacing(tmp_path / "out"):
        (tmp_path / "absent").read_text()


def test_checking_leaves_no_trace(tmp_path):
    write_atomically(tmp_path / "old", "é")
    for name in ("old", "new"):
        check_writable(tmp_path / name, None, tmp_path / "input")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("old", b"\xc3\xa9")]


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "old").touch(0o444)
    monkeypatch.setattr(os, "access", lambda *_: False)  # as for anyone but the superuser
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(path, "new")
