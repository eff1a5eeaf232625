"""Debuggers and memory checkers."""
