"""`local:NAME`: a Hugging Face model that runs in this process. Importing this loads no engine."""

from stepwell.models.local.engine_choice import HOW_TO_INSTALL, installed
from stepwell.models.local.model import LocalModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"

__all__ = ["DEFAULT_MODEL", "HOW_TO_INSTALL", "LocalModel", "installed"]
