"""The terms of a comparison, from a config's `compare`, a command's options or Python."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.rules.values import to_key
from stream_bayes.support.settings import Settings
from stream_bayes.table.rows import Layout

_SOURCE = "source"


def _read_split(given: Any) -> Any:
    """`equal`, or shares that add up to 1, from a mapping or from text.

    >>> _read_split("old=90%,new=10%") == _read_split({"old": 9, "new": 1})
    True
    """
    if given is None or given == "equal":
        return given
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(given, str):
            given = dict(part.rsplit("=", 1) for part in given.split(","))
        shares = {to_key(k): float(str(v).removesuffix("%")) for k, v in dict(given).items()}
        if len(shares) > 1 and all(0 < share < math.inf for share in shares.values()):
            total = sum(shares.values())
            return {arm: round(share / total, 12) for arm, share in shares.items()}
    raise ConfigError("should be `equal`, or a share above 0 for each arm, as in old=90,new=10")


def _read_margin(given: Any) -> float | str | None:
    if given is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 < (number := float(str(given).removesuffix("%"))) < math.inf:
            return f"{number}%" if str(given).endswith("%") else number
    raise ConfigError("should be a number above 0, or a percentage such as 2%")


Split = Annotated[Literal["equal"] | dict[str, float] | None, BeforeValidator(_read_split)]


class CompareOptions(Settings):
    arms: str | None = Field(
        None,
        description="The `by` column whose values are compared, or `source`. Any other `by` "
        "columns and sources make separate comparisons. By default, the only choice there is.",
    )
    control: str | None = Field(
        None,
        description="The arm that lift is measured against. By default one with a usual name, "
        "such as `control`, `baseline` or `old`; or else the first key in alphabetical order, or "
        "the first source.",
    )
    best: Literal["highest", "lowest"] = Field("highest", description="Which arm is the best.")
    error_rate: float = Field(
        0.05, gt=0, lt=0.5, description="The most that `decided` may risk of naming a wrong winner."
    )
    split: Split = Field(
        None,
        description="The intended split: `equal`, or shares by arm such as `{old: 90, new: 10}`. "
        "While the arms' sizes contradict it, `split_mismatch` is true and nothing is decided.",
    )
    margin: Annotated[float | str | None, BeforeValidator(_read_margin)] = Field(
        None,
        description="A difference too small to matter, with which equal arms can end: a number in "
        "the unit of `lift`, or a percentage of the control. By default `5%`, or less.",
    )
    refresh_sd: float = Field(
        0.02,
        ge=0,
        le=0.5,
        description="A row repeats the latest figures until an arm's posterior has moved by this "
        "many standard deviations. 0 works them out on every row. Final rows are always exact.",
    )

    @classmethod
    def checked(
        cls, chosen: Mapping[str, Any], spell: Callable[[str], str] = "`{}`".format
    ) -> Self:
        """From options or arguments, of which None is the default. `spell` writes one's name."""
        given = {name: value for name, value in chosen.items() if value is not None}
        try:
            return cls(
                **given | ({"control": to_key(given["control"])} if "control" in given else {})
            )
        except ValidationError as error:
            first = error.errors()[0]
            context = first.get("ctx", {})
            reason = str(context.get("error", first["msg"])).removeprefix("Input ")
            raise ConfigError(
                f"{spell(str(context.get('key') or first['loc'][0]))} {reason}"
            ) from None

    def arm_column(self, layout: Layout) -> int | None:
        """Its place among the `by` columns, or None for the sources."""
        choices = [*layout.by, *[_SOURCE] * (len(layout.sources) > 1)]
        if not choices:
            raise ConfigError("there is nothing to compare: give the model a `by`, or add a source")
        if self.arms is None and len(choices) > 1:
            raise ConfigError(f"say what to compare: `arms` is one of {', '.join(choices)}")
        name = self.arms or choices[0]
        if name not in choices:
            raise ConfigError(f"cannot compare by {name!r}. {suggestion(name, choices)}")
        if name in layout.by:
            return layout.by.index(name)
        if self.control not in (None, *layout.sources):
            hint = suggestion(str(self.control), layout.sources)
            raise ConfigError(f"the control {self.control!r} is not a source. {hint}")
        if isinstance(self.split, dict) and self.split.keys() != set(layout.sources):
            raise ConfigError(f"`split` needs a share for each of {', '.join(layout.sources)}")
        return None
