"""Providers create and delete the sandboxes and volumes that database rows describe."""
