"""One module per command. Each imports its machinery inside the command, so that `--help` is instant."""
