"""The `bayesgp` command. `app` imports the rest only once a command runs, so `--help` answers at once."""
