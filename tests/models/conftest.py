import pytest

from stepwell.models.providers import PROVIDERS
from support.loopback import Server
from support.wire_formats import WIRE_FORMATS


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


@pytest.fixture(params=WIRE_FORMATS, ids=lambda wire: wire.prefix)
def wire(request):
    return request.param
