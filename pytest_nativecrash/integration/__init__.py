"""All use of the private API of pytest, pluggy and other plugins. Look here when an upgrade breaks us."""
