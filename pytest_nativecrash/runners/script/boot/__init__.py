"""A folder for PYTHONPATH, which gets our code into a plain `python` before the program starts."""
