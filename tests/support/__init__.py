"""Rigs, mocks and models that more than one test module uses."""
