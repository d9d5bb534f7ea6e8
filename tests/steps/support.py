import narwhals as nw


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def listed(native):
    """A frame as a list of dicts, or a series as a list."""
    wrapped = nw.from_native(native, allow_series=True)
    return wrapped.to_list() if isinstance(wrapped, nw.Series) else wrapped.rows(named=True)


def taught(step, rows, targets):
    for x, y in zip(rows, targets, strict=True):
        step.learn_one(x, y)
    return step
