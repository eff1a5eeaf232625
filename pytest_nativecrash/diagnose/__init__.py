"""Reruns a crashed test in experiments, each in a new interpreter, to find the line, test or write to blame."""
