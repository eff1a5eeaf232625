"""Drives gdb on a stopped process, for stacks with values, for a core file or at a prompt."""
