"""The acceptance suite: each test runs on every backend that it applies to."""
