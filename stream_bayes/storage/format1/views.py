"""A view's history, whose shape is the same as in format 1."""

from stream_bayes.support.types import State


def history(state: State, tree: State) -> State:
    return state
