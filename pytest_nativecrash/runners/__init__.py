"""The parents of watched processes: the guard, isolation, the xdist controller, and `run`."""
