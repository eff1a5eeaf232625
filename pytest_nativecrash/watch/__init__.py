"""Outside a process that may die: notices its fault or its timeout, has it read, and ends it."""
