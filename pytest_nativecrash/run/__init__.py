"""Where tests run: the guard, isolation, the journal, and adapters for other plugins."""
