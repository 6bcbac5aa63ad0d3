"""The base of every set of settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Validated and immutable. A name that is not a field is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
