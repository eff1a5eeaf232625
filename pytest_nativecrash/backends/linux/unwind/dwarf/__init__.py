"""elfutils' libdw, and the source lines that it finds."""
