"""Argument rules, the wording of messages, and the format version."""
