"""What is particular to one backend, or to a host that lacks something."""
