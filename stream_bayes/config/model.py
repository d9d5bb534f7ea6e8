"""The `model` section: the family, its prior, and the part that each column plays."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from stream_bayes.config.analyses import Sections
from stream_bayes.errors import ConfigError
from stream_bayes.families import FAMILIES
from stream_bayes.inputs.derive import ARRIVAL
from stream_bayes.inputs.observations import Roles
from stream_bayes.support.settings import Count, Names, Seconds
from stream_bayes.support.units import duration
from stream_bayes.table.design import Aggregate, Design
from stream_bayes.table.model import Model, window_span

# A number if it reads as one, and otherwise text.
NumberOrText = Annotated[float | str | None, Field(union_mode="left_to_right")]


def _checked_window(window: int | str) -> int | str:
    window_span(window)
    return window


Window = Annotated[Count | str, Field(union_mode="left_to_right"), AfterValidator(_checked_window)]


def _known_family(name: str) -> str:
    return FAMILIES[name].name


class ModelSettings(Sections):
    type: Annotated[str, AfterValidator(_known_family)] = Field(
        description="The family.", json_schema_extra={"enum": [*FAMILIES.names]}
    )
    prior: dict[str, Any] = Field(
        {}, description="The family's parameters, a `mean` with a `strength`, or a 95% `range`."
    )
    q: float | list[float] | None = Field(
        None, description="For `quantile`: which one, such as 0.99, or a list. Default 0.5."
    )
    count_per: Seconds | None = Field(
        None, description="For `gamma_poisson`: observe the number of rows in each such period."
    )
    split_on: str | None = Field(
        None,
        description="For `dirichlet_categorical`: the mark between the options in a cell, such as "
        "`;`. Each option's share is then of the respondents.",
    )
    value: str = Field(
        "",
        validate_default=True,
        description="The column observed, or a condition such as `status >= 500`. Only a model "
        "with `count_per` can do without.",
    )
    trials: NumberOrText = Field(
        None, description="For `beta_binomial`: a column, or one number for all rows. Default 1."
    )
    exposure: NumberOrText = Field(
        None, description="For `gamma_poisson`: a column, or one number for all rows. Default 1."
    )
    weight: str | None = Field(None, description="The column of weights. Needs `weights`.")
    weights: Literal["frequency", "survey"] | None = Field(
        None, description="Whether a weight counts repeats of its row, or is a survey weight."
    )
    by: Names = Field((), description="Keep a posterior for each value of these columns.")
    unit: str | None = Field(
        None, description="The column of users, or the like, whose rows are not independent."
    )
    aggregate: Aggregate | None = Field(None, description="Make one observation of each `unit`.")
    covariate: str | None = Field(
        None, description="A column from before the test, which cuts a comparison's variance."
    )
    time: str | None = Field(
        None,
        description=f"The column of times or day numbers. On a live feed, `{ARRIVAL}` is when each "
        "row was read, and is the default for a model that needs times.",
    )
    time_format: str | None = Field(
        None, description="How the times are written, such as `%d/%m/%Y`, where that is ambiguous."
    )
    half_life: NumberOrText = Field(
        None, description="Fade old rows: a number of a key's rows, or a duration such as `7d`."
    )
    window: Window | None = Field(
        None, description="Keep only each key's last so many rows, or a duration such as `5m`."
    )

    @field_validator("value")
    @classmethod
    def _check_value(cls, value: str, info: ValidationInfo) -> str:
        if not value and info.data.get("count_per", "is mistaken") is None:
            raise ConfigError("is missing")
        return value

    @field_validator("prior")
    @classmethod
    def _check_prior(cls, prior: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "type" in info.data:
            family = FAMILIES[info.data["type"]]
            for name in prior.keys() & set(family.options):
                raise ConfigError(f"`{name}` is a setting of the model, and no part of its prior")
            family.from_terms(prior)
        return prior

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight and not self.weights:
            raise ConfigError(
                "say what the weights are. `weights: frequency` counts a row that many times. "
                "`weights: survey` makes a sample representative and adds no information."
            )
        if self.count_per and (self.unit or self.covariate):
            raise ConfigError("`count_per` counts rows, so it takes no `unit` or `covariate`")
        if self.weights and not self.weight:
            raise ConfigError("`weights` says how to read a column, so name that with `weight`")
        model = self.model()
        for name in ("trials", "exposure"):
            size = getattr(self, name)
            if size is not None and name != model.family.size_name:
                raise ConfigError(f"{self.type} takes no `{name}`")
            if isinstance(size, float) and size <= 0:
                raise ConfigError(f"`{name}` must be a column, or a number above 0")
        if self.time_format and not self.time:
            raise ConfigError("`time_format` needs a `time` column")
        by_row = self.exposure or model.survey or model.design
        if self.count_per and (self.type != "gamma_poisson" or by_row):
            raise ConfigError(
                "`count_per` is for gamma_poisson, with no `exposure`, `unit`, `covariate` or "
                "survey weights"
            )
        if (model.timed or self.count_per) and not self.time:
            object.__setattr__(self, "time", ARRIVAL)  # a replay refuses it, when it is opened
        if len(set(self.by)) < len(self.by):
            raise ConfigError("`by` names a column twice")
        return self

    @property
    def observed(self) -> str:
        """What the model observes, as messages name it: a column, or rows per period."""
        per = f" per {duration(self.count_per)}" if self.count_per else ""
        return f"{self.value or 'rows'}{per}"

    def model(self) -> Model:
        options = self.model_dump(include={"q", "split_on"}, exclude_none=True)
        for name in options.keys() - set(FAMILIES[self.type].options):
            raise ConfigError(f"{self.type} takes no `{name}`")
        family = FAMILIES[self.type].from_terms(self.prior | options)
        model = Model.of(family, self.half_life, self.window, self.weights or "frequency")
        sized = bool(self.trials or self.exposure)
        # The sum of a unit's values out of the sum of its sizes is what `unit` alone gives.
        aggregate = None if self.unit and sized and self.aggregate == "sum" else self.aggregate
        design = Design(self.unit, aggregate, self.covariate)
        design.check_rows(sized=sized, repeated=self.weights == "frequency")
        return model.with_design(design)

    def roles(self, *, in_time_order: bool = False) -> Roles:
        model = self.model()
        return Roles(
            value=self.value,
            accepts=model.family.accepts,
            objection=model.family.objection,
            categorical=model.categorical,
            size=self.trials or self.exposure,
            weight=self.weight,
            unit=self.unit,
            covariate=self.covariate,
            by=self.by,
            time=self.time,
            time_format=self.time_format,
            timed=model.timed or bool(self.count_per),
            in_time_order=in_time_order,
        )
