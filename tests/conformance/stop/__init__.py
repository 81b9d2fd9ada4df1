"""What a task must be kept from."""
