import pytest

from tests.support.stack import Stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def service(request):
    return request.node.name.replace("[", "-").strip("]")[-60:]


@pytest.fixture
def machine(stack, tmp_path, model, service):
    return stack.machine(tmp_path, model.url, service)
