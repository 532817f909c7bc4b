"""Limits on input. Each is far above what the API server stores: it takes 3 MiB an object."""

MAX_DEPTH = 128
MAX_OBJECT_VALUES = 1_000_000
MAX_OBJECT_SIZE = 16 * 2**20  # characters of text, plus one for each value
# Of all the objects of one call together.
MAX_OBJECTS = 100_000
MAX_TOTAL_VALUES = 5_000_000
MAX_TOTAL_SIZE = 128 * 2**20
MAX_FILE_BYTES = 64 * 2**20
MAX_ALIAS_VALUES = 1_000_000  # what the aliases of one file may expand to
MAX_ALIAS_SIZE = 64 * 2**20
