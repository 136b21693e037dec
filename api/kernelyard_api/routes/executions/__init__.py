"""Routes for executions, their tool calls and their outputs."""
