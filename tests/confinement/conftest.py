import pytest

from confinement.bare import needs


@pytest.fixture(params=["landlock", "bubblewrap"])
def backend(request):
    needs(request.param)
    return request.param
