"""Routes for notebooks, their blocks and proposed changes."""
