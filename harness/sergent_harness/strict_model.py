"""The base of what a file of eval cases holds."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """People write these, and a misspelt key must not become a check that is never made."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
