"""What all controllers share: the work queue, the informer and the context."""
