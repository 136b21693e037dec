"""Resolves tokens to identities, limits request rates and audits denied requests."""
