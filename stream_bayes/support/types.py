"""Type names shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ids: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
# A prior's or a posterior's parameters, and a family's statistics, in the order of their names.
Params: TypeAlias = tuple[float, ...]
Stats: TypeAlias = tuple[float, ...]

# What a part stores in a checkpoint: JSON values, bytes, NumPy arrays and Polars frames, in
# nested dicts and lists.
State: TypeAlias = dict[str, Any]
