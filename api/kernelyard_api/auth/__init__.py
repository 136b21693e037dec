"""Authenticates each request when it arrives, and again for as long as its connection stays open."""
