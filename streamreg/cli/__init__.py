"""The command line: flags, the config file and terminal output."""
