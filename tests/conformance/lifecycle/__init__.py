"""How a task starts, ends and is recovered, and what it leaves."""
