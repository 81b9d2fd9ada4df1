"""Host files, inputs and disks."""
