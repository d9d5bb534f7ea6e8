"""The settings that say how a file, a stream or a message is written."""

import codecs
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_bayes.inputs.regexes import checked_pattern
from stream_bayes.support.settings import Settings


class LineFormat(Settings):
    """How each line or message is written."""

    format: str | None = None
    pattern: str | None = Field(
        None,
        description="In place of `format`: a regular expression that each line must match. Its "
        "named groups are the columns.",
    )

    @field_validator("pattern")
    @classmethod
    def _usable_pattern(cls, pattern: str | None) -> str | None:
        return None if pattern is None else checked_pattern(pattern)

    @model_validator(mode="after")
    def _one_format(self) -> Self:
        if self.pattern and self.format:
            raise ValueError("give either `format` or `pattern`")
        return self

    @property
    def is_access_log(self) -> bool:
        return self.format in ("combined", "common")

    @property
    def is_log(self) -> bool:
        return self.is_access_log or self.format == "logfmt" or self.pattern is not None


class MessageFormat(LineFormat):
    format: Literal["jsonl", "combined", "common", "logfmt"] | None = Field(
        None, description="How a message is written. By default it is a JSON object."
    )


class TextFormat(LineFormat):
    """How a file or stream is written, for where its name and content leave that open."""

    format: Literal["csv", "jsonl", "combined", "common", "logfmt"] | None = Field(
        None,
        description="The kind of text. `combined` and `common` both read either kind of access "
        "log. By default the name, or else the first line, decides between `csv` and `jsonl`.",
    )
    envelope: Literal["docker", "cri"] | None = Field(
        None, description="The container runtime whose records hold the lines."
    )
    encoding: str = Field("utf-8", description="The text's encoding, such as cp1252 or utf-16.")
    separator: str | None = Field(
        None,
        description="The character between a table's columns, or `tab`. By default the header "
        "shows whether it is a comma, a semicolon, a tab or a bar.",
    )
    decimal: Literal[".", ","] | None = Field(
        None,
        description="A table's decimal mark. By default the first number that can be read only "
        "one way decides.",
    )
    skip_rows: int | None = Field(
        None,
        ge=0,
        description="How many rows under a table's header are not data, such as units or points "
        "possible. By default their shape decides; 0 reads them all as data.",
    )
    totals: Literal["refuse", "skip", "keep"] = Field(
        "refuse",
        description="What becomes of a table's row that is labelled Total, Sum or Average.",
    )

    @property
    def rotates(self) -> bool:
        """Whether a line may go on in the next file."""
        return False

    @property
    def may_be_cut_short(self) -> bool:
        """Whether a line that its writer never finished can be told from any other bad row."""
        return self.is_access_log or self.envelope is not None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            usable = b"\n" in "\n".encode(name)
        except LookupError:
            usable = False
        if not usable:
            raise ValueError("is not an encoding that can be read. Try utf-8, cp1252 or utf-16")
        return codecs.lookup(name).name.removesuffix("-sig")

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator in ("tab", r"\t"):
            return "\t"
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError("must be one ASCII character other than a quote, or the word tab")
        return separator
