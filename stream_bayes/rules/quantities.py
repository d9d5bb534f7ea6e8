"""Numbers with a unit: percentages, durations and amounts of money."""

import re

import polars as pl

from stream_bayes.support.units import SECONDS

PERCENT, DURATION = "%", "s"  # any other unit is a currency, under its own sign
_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|KRW|SGD|HKD"
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč"
_SAME_CURRENCY = {"EUR": "€", "GBP": "£", "INR": "₹", "kr.": "kr"}
_POINT_CURRENCIES = ["$", "US$", "£", "¥", "₹", "USD"]  # written 1,234.50 when they come first
# Each unit as a power of ten and a factor. The power goes into the text, so 0.7% is exactly 0.007.
_SCALES = (
    dict.fromkeys(("%", "％"), (-2, 1.0))
    | {"ns": (-9, 1.0), "ms": (-3, 1.0)}
    | dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), (-6, 1.0))
    | {unit: (0, length) for unit, length in SECONDS.items() if length >= 1}
    | {"sec": (0, 1.0), "min": (0, 60.0), "hr": (0, 3600.0)}
)
_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'’"
_QUANTITY = (
    rf"^(?P<sign>{_SIGN})(?:(?P<before>{_CURRENCY})\s*(?P<late_sign>{_SIGN}))?"
    rf"(?P<digits>[0-9.,{_GAPS}]*[0-9])\s*(?P<after>{_CURRENCY}|{'|'.join(_SCALES)})?$"
)
_TIME_UNITS = sorted((unit for unit in _SCALES if unit.isalpha()), key=len, reverse=True)
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(_TIME_UNITS)}) ?")
_TERMS = re.compile(f"-?(?:{_TERM.pattern}){{2,8}}")


def read_quantities(text: pl.Series) -> pl.DataFrame:
    """Each trimmed cell's `unit`, and three readings of its value: with a decimal `point`, with a
    decimal `comma`, and the `usual` one for when the mark is unknown. An impossible reading is
    null.

    >>> read_quantities(pl.Series(["85%", "1m3s", "1,234 €"])).rows()
    [('%', 0.85, 0.85, 0.85), ('s', 63.0, 63.0, 63.0), ('€', 1234.0, 1.234, None)]
    """
    before, after = pl.col("before"), pl.col("after")
    written = pl.coalesce(before, after)
    units = {unit: DURATION if unit.isalpha() else PERCENT for unit in _SCALES} | _SAME_CURRENCY
    unit = pl.when(before.is_null() | after.is_null()).then(written.replace(units))
    point, comma = pl.col("point"), pl.col("comma")
    as_written = after.is_in(list(_SCALES)) & ~pl.col("digits").str.contains(",", literal=True)
    doubtful = (point != comma) & ~(before.is_in(_POINT_CURRENCIES) | as_written).fill_null(False)
    # Accountants put a loss in brackets.
    signed = pl.first().str.replace(r"^\((.*\p{Sc}.*)\)$", "-$1")
    found = (
        text.to_frame()
        .lazy()
        .select(signed.str.extract_groups(_QUANTITY).alias("parts"))
        .unnest("parts")
        .with_columns(unit=unit)
        .with_columns(point=_value(".", ","), comma=_value(",", "."))
        .select(
            "unit",
            point,
            comma,
            usual=pl.when(~doubtful.fill_null(False)).then(pl.coalesce(point, comma)),
        )
        .collect()
    )
    return _with_sums_of_terms(found, text)


def _value(mark: str, other: str) -> pl.Expr:
    digits, after = pl.col("digits"), pl.col("after")
    # The last form is India's: 12,34,567.
    groups = f"(?:[{other}][0-9]{{3}})+|(?:[{_GAPS}][0-9]{{3}})+|(?:,[0-9]{{2}})+,[0-9]{{3}}"
    fits = digits.str.contains(f"^(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{groups}))(?:[{mark}][0-9]+)?$")
    plain = digits.str.replace_all(f"[{other}{_GAPS}]", "").str.replace(",", ".", literal=True)
    powers = {unit: f"e{power}" for unit, (power, _) in _SCALES.items()}
    factors = {unit: factor for unit, (_, factor) in _SCALES.items()}
    size = (plain + after.replace_strict(powers, default="")).cast(pl.Float64, strict=False)
    size *= after.replace_strict(factors, default=1.0)
    sign = pl.col("sign") + pl.col("late_sign").fill_null("")
    readable = fits & pl.col("unit").is_not_null() & (sign.str.len_chars() < 2)
    return pl.when(readable).then(pl.when(sign.is_in(["", "+"])).then(size).otherwise(-size))


def _with_sums_of_terms(found: pl.DataFrame, text: pl.Series) -> pl.DataFrame:
    """Add the durations of several terms, such as 1m3s."""
    rows = (found["unit"].is_null() & text.str.contains("[a-z] ?[0-9]")).arg_true()
    cells = zip(rows, text[rows], strict=True)
    sums = {row: _sum(cell) for row, cell in cells if _TERMS.fullmatch(cell)}
    if not sums:
        return found
    seconds = list(sums.values())
    return pl.DataFrame(
        column.scatter(list(sums), DURATION if column.name == "unit" else seconds)
        for column in found
    )


def _sum(cell: str) -> float:
    terms = [(number, *_SCALES[unit]) for number, unit in _TERM.findall(cell)]
    total = sum(float(f"{number}e{power}") * factor for number, power, factor in terms)
    return -total if cell.startswith("-") else total
