"""Libraries with a fatal logger or a signal handler of their own."""
