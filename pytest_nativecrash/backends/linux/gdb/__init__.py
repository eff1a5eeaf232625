"""Drives gdb: for stacks, from the start, for a core or at a prompt."""
