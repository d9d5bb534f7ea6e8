"""A slot's course: its running mean at up to 64 evenly spaced rows.

Two courses show whether two arms rose and fell together. A course follows its tracker in the same
row of floats, and only some trackers have one, so the functions here take the row's end as they
find it.
"""

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.layout import MEAN, ROWS, SIZE, WIDTH

# The number of marks and the least rows between two. Each mark is a tracker's ROWS, SIZE and MEAN.
_COUNT, _STRIDE, _MARKS = WIDTH, WIDTH + 1, WIDTH + 2
_MOST_MARKS, _MARK_WIDTH = 64, 3
WIDTH_WITH_COURSE = _MARKS + _MOST_MARKS * _MARK_WIDTH


@jitable
def mark_count(states: Floats, at: int) -> int:
    return int(states[at, _COUNT]) if states.shape[1] > WIDTH else 0


@jitable
def read_mark(states: Floats, at: int, mark: int) -> tuple[float, float, float]:
    """The rows, size and mean. Before the first mark they are 0, and after the last, today's."""
    if mark < 0:
        return 0.0, 0.0, 0.0
    first = _MARKS + mark * _MARK_WIDTH if mark < mark_count(states, at) else 0
    return states[at, first + ROWS], states[at, first + SIZE], states[at, first + MEAN]


@jitable
def latest_share(states: Floats, at: int) -> float:
    """The latest row's share of the size. Where that row has no mark before it, twice the average
    since the last mark stands in, as a figure that it will seldom exceed."""
    mark = mark_count(states, at) - 1
    if read_mark(states, at, mark)[0] == states[at, ROWS]:
        mark -= 1
    rows, size, _ = read_mark(states, at, mark)
    if not states[at, SIZE] > size:
        return 0.0
    return float((1.0 - size / states[at, SIZE]) * min(2.0 / (states[at, ROWS] - rows), 1.0))


@jitable
def add_mark(states: Floats, at: int, rows: float, size: float, mean: float) -> None:
    """If the tracker has a course, and a mark is due. When it is full, every second mark goes."""
    count = mark_count(states, at)
    if states.shape[1] == WIDTH or rows < read_mark(states, at, count - 1)[0] + states[at, _STRIDE]:
        return
    first = _MARKS + count * _MARK_WIDTH
    states[at, first + ROWS], states[at, first + SIZE], states[at, first + MEAN] = rows, size, mean
    states[at, _COUNT] = count + 1
    if count + 1 == _MOST_MARKS:
        for place in range(_MOST_MARKS // 2 * _MARK_WIDTH):
            skipped = (place // _MARK_WIDTH + 1) * _MARK_WIDTH
            states[at, _MARKS + place] = states[at, _MARKS + place + skipped]
        states[at, _COUNT] = _MOST_MARKS // 2
        states[at, _STRIDE] = 2.0 * max(states[at, _STRIDE], 1.0)


@jitable
def extend_course(states: Floats, at: int, others: Floats, other: int) -> None:
    """Go on with another tracker's course, before its rows are added to the totals."""
    earlier, before = states[at, SIZE], states[at, MEAN]
    for mark in range(mark_count(others, other)):
        rows, size, mean = read_mark(others, other, mark)
        pooled = before + (mean - before) * (size / (earlier + size))
        add_mark(states, at, states[at, ROWS] + rows, earlier + size, pooled)
