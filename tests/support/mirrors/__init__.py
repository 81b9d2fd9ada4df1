"""Local sources of images and packages."""
