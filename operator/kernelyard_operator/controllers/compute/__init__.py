"""Controllers that reconcile sandbox, volume and egress rows with the providers."""
