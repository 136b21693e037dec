"""The request models, response models and parameter types of the OpenAPI document."""
