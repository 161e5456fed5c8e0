"""The `coma` command: arguments in, library calls, printing."""
