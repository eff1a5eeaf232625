"""Starts a pytest in a watched child, and does that child's side of the run."""
