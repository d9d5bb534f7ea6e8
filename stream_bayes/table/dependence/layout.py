"""Where a tracker of the design effect keeps what."""

# A tracker is one row of floats, all 0 until it is started. A size here includes its weight.
ROWS, SIZE, MEAN = 0, 1, 2
SURVEY_SIZE, SQUARED_SIZES = 3, 4  # the sums of weight × size and of size²
NOISE = 5  # the sum of size × deviation², from which a normal model takes its noise
SCATTER = 6  # the sum of residual², where a residual is size × deviation
JUMPS, LAST = 7, 8  # the sum of squared changes in the residual, and the latest residual
OPEN_ROWS, OPEN_SIZE, OPEN_RESIDUAL, LENGTH = 9, 10, 11, 12  # the block that is being filled
SERIAL = 13  # the factor by which serial dependence multiplies the variance
SERIAL_DOUBT, TAIL_DOUBT = 14, 15  # 1 / degrees of freedom: of that factor, and from outliers
CLOCK = 16
# By level: the contrasts' sum and the largest, then the block that waits for its neighbour.
LEVELS = 6
CONTRASTS = 17
LARGEST = CONTRASTS + LEVELS
WAITING_MEAN = LARGEST + LEVELS
WAITING_SIZE = WAITING_MEAN + LEVELS + 1
WIDTH = WAITING_SIZE + LEVELS + 1
