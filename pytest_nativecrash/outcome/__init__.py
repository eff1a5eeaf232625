"""Turns a death into a record, and records into pytest's reports."""
