"""Inputs, images, workspaces and artifacts."""
