"""Operating systems, shells and launchers."""
