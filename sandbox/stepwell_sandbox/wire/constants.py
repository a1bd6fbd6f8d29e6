"""The numbers and names on which the host and a worker must agree."""

CHUNK_BYTES = 1 << 20
INLINE_BYTES = 4096
IMAGE_BYTES = 20 << 20
FILE_PREFIX = "file:"
CLASS_PREFIX = "class:"
NO_LAST_VALUE = "`_` has no value: no earlier cell showed one, or it could not be made again"
TIMINGS = r"CPU times: user .*|Wall time: .*|[\d.]+(?:min \d+| [mμn]?)s ± .* per loop \(mean .*"
"""The lines that `%time` and `%timeit` print, which differ in every run."""
OUT_OF_MEMORY = 86
"""The exit status of a worker that has no memory left to send a frame with."""
