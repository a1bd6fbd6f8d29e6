"""The base of all that is logged."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable data with a JSON form. A new field needs a default, so that old logs still load."""

    model_config = ConfigDict(
        frozen=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="null",
        defer_build=True,
    )
