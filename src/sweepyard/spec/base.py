"""What every section of the pipeline file shares."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

Scalar = bool | int | float | str


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def base_dir(info: ValidationInfo) -> Path:
    """The pipeline file's folder, or the working folder for a pipeline made in Python."""
    return Path((info.context or {}).get("base_dir") or Path.cwd())


def absolute(value: str, info: ValidationInfo) -> str:
    if value.startswith("s3://"):
        return value
    return os.path.abspath(base_dir(info) / os.path.expanduser(value))


#: A path or an `s3://` URI. Paths are absolute once validated.
Location = Annotated[str, Field(min_length=1), AfterValidator(absolute)]
