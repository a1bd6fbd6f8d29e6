"""Language models: what the loop needs of one, and how a name becomes one."""

from stepwell.models.base import Emit, Model, Reply, Request
from stepwell.models.resolve import provider_status, resolve_model
from stepwell.models.scripted import ScriptedModel

__all__ = ["Emit", "Model", "Reply", "Request", "ScriptedModel", "provider_status", "resolve_model"]
