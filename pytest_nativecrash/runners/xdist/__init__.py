"""Guards the workers of pytest-xdist."""
