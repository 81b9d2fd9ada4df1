"""The egress proxy, driven without a task."""
