"""Runs marked tests in children of their own."""
