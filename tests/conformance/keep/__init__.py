"""What must keep working in a task."""
