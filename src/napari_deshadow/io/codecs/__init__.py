"""One module per file format, each with `read_file` and, except RAW, `write_file`."""
