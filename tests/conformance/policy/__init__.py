"""Policies and the tools around them, held to what a real task meets."""
