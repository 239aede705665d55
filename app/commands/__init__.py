"""One module per command. Its machinery is imported inside the command, so that `--help` is instant.

A module whose name starts with `_` is such machinery.
"""
