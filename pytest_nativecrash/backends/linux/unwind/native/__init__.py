"""The native side of a stopped process: registers, stacks, waits."""
