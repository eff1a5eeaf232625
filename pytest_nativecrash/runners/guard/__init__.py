"""Guards a whole run: a parent that runs no test, and children that take over from each other."""
