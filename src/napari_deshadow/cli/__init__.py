"""The `deshadow` command: parse arguments, call the library, print the result."""
