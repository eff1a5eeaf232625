"""One folder for each operating system. Each implements the `Backend` protocol of `backend.py`."""
