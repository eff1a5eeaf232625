"""Starts a child and learns how it ended, and does the child's side of the run."""
