"""Times each feature other than plain cell execution. A scenario takes a deployment and an async client."""
