"""The base of every config model, and the field types that they share.

The YAML loader hands over each scalar as the text that was typed, so a field's type alone
decides whether `010` or `NO` is a number, a flag or a name.
"""

import os
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from stream_bayes.errors import suggestion
from stream_bayes.support.units import seconds


class Settings(BaseModel):
    """The `description` of a field is its entry in the JSON Schema and the config reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                context = {"key": key, "hint": suggestion(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return data


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    # Unlike pathlib, this leaves a name such as ~draft.csv as it is.
    return Path((info.context or {}).get("folder", "")) / os.path.expanduser(path)  # noqa: PTH111


def _exponent_as_number(value: object) -> object:
    return float(value) if isinstance(value, str) and "e" in value.lower() else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_seconds(value: object) -> float:
    return seconds(str(value))


_Typed = str | float | bool  # what an editor takes a plain YAML scalar for
ConfigPath = Annotated[Path, AfterValidator(_from_config_folder)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_exponent_as_number)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=_Typed | list[_Typed])
]
Seconds = Annotated[float, BeforeValidator(_as_seconds, json_schema_input_type=str)]
