"""Measures the plugin beside its peers. Run it with `tox -e benchmark`; docs/benchmarks.md has the method."""
