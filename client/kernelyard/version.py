"""The version of this package. Two distributions ship it, so package metadata cannot be looked up by one name."""

VERSION = "0.1.0"
