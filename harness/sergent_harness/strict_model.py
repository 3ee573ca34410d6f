"""The base class of the models that a file of eval cases holds."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """Refuses unknown keys. People write these files, and a misspelt key must not skip a check."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
