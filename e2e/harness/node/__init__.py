"""A single-node Kubernetes cluster that runs real pods, and the images that it runs."""
