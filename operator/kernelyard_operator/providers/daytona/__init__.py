"""Runs sandboxes on Daytona. Its SDK is slow to import, so these modules are imported only if an API key is set."""

# The address of a Daytona sandbox is "daytona/ID". Addresses are stored, so this must not change.
ADDRESS_SCHEME = "daytona"
