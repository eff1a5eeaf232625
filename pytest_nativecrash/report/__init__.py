"""Crash → text, JUnit XML, JSON and GitHub output."""
