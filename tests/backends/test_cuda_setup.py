"""Every reason for an unusable GPU gives its own message, and "cuda" never falls back."""

import errno
import multiprocessing
import sys

import numpy as np
import pytest

from sbbgpu import DeviceError, Evaluator, Programs
from sbbgpu.backends.cuda_setup import describe_cuda, open_cuda
from sbbgpu.backends.devices import Work, choose_backend
from tests.emulation.gpu import EmulatedGpu, installed_as_cupy

LARGE = np.zeros((1 << 18, 1), np.float32)
READ_ONLY = OSError(errno.EROFS, "Read-only file system")


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def runtime_error(status):
    error = RuntimeError(f"CUDA error {status}")
    error.status = status
    return error


def assert_refused(message, name="cuda"):
    with pytest.raises(DeviceError, match=message) as caught:
        Evaluator(LARGE, "cuda")
    assert describe_cuda()[0] == (name, False, str(caught.value))
    assert Evaluator(LARGE, "auto").device == "cpu"


def test_cupy_is_missing():
    with installed_as_cupy(None):
        assert_refused(r'not installed.*pip install "\.\[cuda12\]".*"cupy-cuda12x\[ctk\]"')


@pytest.mark.parametrize(
    ("body", "wheels", "message"),
    [
        ("raise OSError(30, 'Read-only')", [], "kernel cache.*CUPY_CACHE_DIR"),
        ("import a_missing_part", [], "cannot be imported.*a_missing_part"),
        ("raise ImportError", ["12x", "13x"], "pip uninstall cupy-cuda12x cupy-cuda13x"),
    ],
)
def test_cupy_fails_to_import(tmp_path, monkeypatch, body, wheels, message):
    (tmp_path / "cupy.py").write_text(body)
    for wheel in wheels:
        (tmp_path / f"cupy_cuda{wheel}-14.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with installed_as_cupy(None):
        del sys.modules["cupy"]
        assert_refused(message)


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "No NVIDIA driver"),
        (35, 11040, r"too old.*CUDA 11\.4"),
        (100, 12040, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
        (3, 12040, "forked.*spawn"),
        (803, 12040, "CUDA error 803.*nvidia-smi"),
    ],
)
def test_the_driver_fails(status, driver, message):
    with installed_as_cupy(EmulatedGpu()) as gpu:
        gpu.cuda.runtime.getDeviceCount = raising(runtime_error(status))
        gpu.cuda.runtime.driverGetVersion = lambda: driver
        assert_refused(message)


def test_nvrtc_is_missing():
    with installed_as_cupy(EmulatedGpu()) as gpu:
        gpu.cuda.nvrtc.getVersion = raising(RuntimeError("Failure finding libnvrtc.so"))
        assert_refused(r"cannot find NVRTC.*\[ctk\]")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (READ_ONLY, "kernel cache.*CUPY_CACHE_DIR"),
        (MemoryError(), "memory is full"),
        (RuntimeError("no kernel image"), "cannot run a kernel.*no kernel image"),
    ],
)
def test_the_probe_fails_and_is_not_repeated(error, message):
    with installed_as_cupy(EmulatedGpu()) as gpu:
        gpu.RawModule = raising(error)
        assert_refused(message, "cuda:0")
        gpu.RawModule = raising(RuntimeError("probed again"))
        assert_refused(message, "cuda:0")


def test_no_such_device(emulator):
    with pytest.raises(DeviceError, match="no cuda:2: the last visible GPU is cuda:1"):
        Evaluator(LARGE, "cuda:2")


def test_one_probe_serves_every_call(emulator):
    assert open_cuda(None) is open_cuda(0) is open_cuda(None)
    assert len(emulator.launches) == 1
    with emulator.cuda.Device(1):
        assert open_cuda(None).name == "cuda:1"


def test_auto_takes_the_gpu_for_large_data(each_cuda):
    assert Evaluator(LARGE).device.startswith("cuda:")
    assert Evaluator(LARGE[:100]).device == "cpu"


def test_a_working_gpu_is_described(each_cuda):
    name, works, description = describe_cuda()[0]
    assert (name, works) == ("cuda:0", True)
    assert "GiB, compute capability" in description


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused(each_cuda):
    evaluator = Evaluator(LARGE[:9], each_cuda)

    def in_child():
        assert_refused("forked.*spawn", "cuda:0")
        with pytest.raises(DeviceError, match="forked"):
            evaluator.bids(Programs.parse(""))

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("work", "n_jobs", "expected"),
    [
        (Work.of_fit(10_000, 30), 1, "cpu"),
        (Work.of_fit(10_000_000, 30), 16, "cuda:0"),
        (Work.of_calls(200, 2000 * 10_000), 1, "cuda:0"),
        (Work.of_calls(200, 2000 * 10_000), 64, "cpu"),
        (Work.of_calls(1, 100 * 10**6, 30 * 10**6), 16, "cpu"),  # the copy costs more than it saves
        (Work.of_episodes(1, 10_000), 1, "cpu"),
        (Work.of_episodes(1000, 10**6), 2, "cuda:0"),
        (None, 1, "cpu"),
    ],
)
def test_auto_weighs_the_work_against_the_cores(emulator, work, n_jobs, expected):
    assert choose_backend("auto", n_jobs, work=work).name == expected
    assert choose_backend("auto", n_jobs, emulator.asarray(LARGE), work).name == "cuda:0"


def test_auto_does_not_start_a_gpu_for_a_brief_call(emulator, monkeypatch):
    work = Work(0, 1, 0.01)
    assert work.suits_gpu(1)
    monkeypatch.delitem(sys.modules, "cupy")
    assert not work.suits_gpu(1)
