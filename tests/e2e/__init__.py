"""Tests of the built program that do not repeat for each backend."""
