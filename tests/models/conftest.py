import pytest

from stepwell.models.providers import PROVIDERS
from support.dialects import DIALECTS
from support.loopback import Server


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    """The keys and addresses of whoever runs the tests play no part."""
    monkeypatch.delenv("STEPWELL_MODEL", raising=False)
    for provider in PROVIDERS.values():
        for variable in (provider.url_variable, *provider.key_variables):
            monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.prefix)
def dialect(request):
    return request.param
