"""Inside a process that may die: signal handlers that make it wait for its watcher."""
