"""Session workers send executions to sidecars and commit their records. They do not depend on Kubernetes."""
