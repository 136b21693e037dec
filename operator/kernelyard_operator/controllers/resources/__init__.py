"""Controllers that reconcile Kubernetes resources with database rows."""
