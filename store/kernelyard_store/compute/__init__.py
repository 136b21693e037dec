"""Profiles, sandboxes, volumes, warm pools and egress rules, as the operator's controllers record them."""
