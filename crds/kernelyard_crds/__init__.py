"""The resource models, from which the CustomResourceDefinitions are generated."""
