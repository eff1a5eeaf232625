"""Reads the Python frames of another process from its memory, on any 64-bit system."""
