"""The source trees of the working copy and of released versions, for the upgrade tests."""
