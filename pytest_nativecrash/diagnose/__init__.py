"""Experiments that rerun a crashed test, each in a new interpreter, to find the line, test or write to blame."""
