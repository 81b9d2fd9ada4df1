"""The service, cells and the MCP server."""
