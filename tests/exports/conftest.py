import pytest

from tests.exports.running import C, Onnx, Python, why_no_compiler


@pytest.fixture
def compiler(require):
    require(why_no_compiler())


@pytest.fixture(params=[C, Python, Onnx])
def exported(request, tmp_path_factory):
    """Call it with a model to export and load that, once for every format."""
    if request.param is C:
        request.getfixturevalue("compiler")

    def load(model):
        return request.param(model, tmp_path_factory.mktemp("export"))

    load.format = request.param
    return load
