"""Turns records into text, JSON, properties of JUnit XML and GitHub's output."""

#: A JUnit test suite has one such property for each record.
RECORD_PROPERTY = "pytest-nativecrash.record"
#: This property is "false" in a JUnit file that was saved while its run was going on.
COMPLETE_PROPERTY = "pytest-nativecrash.complete"
