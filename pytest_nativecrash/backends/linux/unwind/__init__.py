"""Reads the stacks of a stopped process, in a helper process."""
