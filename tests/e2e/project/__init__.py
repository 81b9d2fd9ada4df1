"""Installing, what is installed beside the program, and the test scripts."""
