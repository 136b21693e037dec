"""The SDK's methods, with one module for each resource of the API."""
