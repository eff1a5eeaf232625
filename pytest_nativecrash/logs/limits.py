"""The limits that keep time and memory bounded on any text. The manual states each of them."""

#: A longer line is read as several.
LINE_LENGTH = 16_384
MESSAGE_LENGTH = 2_000
#: The innermost frames of each thread are kept.
FRAMES = 1_000
THREADS = 256
#: These two bound one trace, together with whatever other processes printed in between.
TRACE_LINES = 50_000
TRACE_LENGTH = 8_000_000
LIBRARIES = 200
NOTES = 10
