"""A module for each command, with its `add_flags` and `run`.

They import nothing heavy until they run, so that `--help` answers at once.
"""
