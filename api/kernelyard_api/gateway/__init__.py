"""Implements Jupyter Server's kernel gateway protocol by translating messages to and from database rows."""
