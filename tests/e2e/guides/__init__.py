"""The README and the guides, whose commands are run as the pages have them."""
