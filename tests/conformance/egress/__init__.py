"""Network rules and credentials, against mocks."""
