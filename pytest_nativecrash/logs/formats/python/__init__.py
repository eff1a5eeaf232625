"""Python and its test runners."""
