"""Files, folders and standard input as a source, and a file as a sink."""
