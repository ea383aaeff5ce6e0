"""What tests run on: the CPU, emulated CUDA, real CUDA where there is one, and each learner."""

import os
import signal

import pytest

from sbbgpu.backends.cuda_setup import DeviceError, open_cuda
from tests.emulation.gpu import EmulatedGpu, installed_as_cupy
from tests.emulation.kernels import why_unavailable
from tests.problems import KINDS


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU, where one works")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_gpu" in item.name or "cuda_device" in item.fixturenames:
            item.add_marker("gpu")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The GPU tests alone may run where the packages that other tests import are missing."""
    report = yield
    is_missing = report.failed and "ModuleNotFoundError" in str(report.longrepr)
    if is_missing and collector.config.option.markexpr == "gpu":
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, "needs a package")
    return report


@pytest.fixture(scope="session")
def require():
    """Call it with the reason why a tool is missing, or None. That skips, but fails in CI."""

    def check(reason):
        if reason:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)

    return check


@pytest.fixture
def emulator(require):
    """An `EmulatedGpu`, which "cuda" means for the length of the test."""
    require(why_unavailable())
    with installed_as_cupy(EmulatedGpu()) as gpu:
        yield gpu
    assert not gpu.races


def _why_no_gpu():
    try:
        open_cuda(None)
    except DeviceError as error:
        return str(error)
    return None


def _choose(request, name):
    if name == "emulated":
        request.getfixturevalue("emulator")
    elif name == "real_gpu" and (reason := _why_no_gpu()):
        pytest.skip(reason)
    return "cpu" if name == "cpu" else "cuda"


@pytest.fixture(params=["cpu", "emulated", "real_gpu"])
def device(request):
    """A `device` argument, once for every back end."""
    return _choose(request, request.param)


@pytest.fixture(params=["emulated", "real_gpu"])
def each_cuda(request):
    """The argument "cuda", once emulated and once real."""
    return _choose(request, request.param)


@pytest.fixture
def cuda_device(request):
    """The argument "cuda": real if a GPU works here, and otherwise emulated."""
    return _choose(request, "emulated" if _why_no_gpu() else "real_gpu")


@pytest.fixture(params=KINDS, scope="session")
def kind(request):
    """Each preset of the classifier, and the regressor."""
    return request.param
