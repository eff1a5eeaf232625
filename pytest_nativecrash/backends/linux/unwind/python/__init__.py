"""The Python side of a stopped process: its frames and their values."""
