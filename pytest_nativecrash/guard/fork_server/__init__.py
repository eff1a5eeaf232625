"""Restarts by fork: after the first crash a child collects once more, and stays to fork each later one."""
