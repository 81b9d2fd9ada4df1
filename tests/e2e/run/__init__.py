"""Running and replaying tasks, from the command line and the library."""
