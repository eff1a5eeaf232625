"""Saved files to crashes, through the `explain` command."""
