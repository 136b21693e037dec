"""The multi-step operations that routes call. A route with a single step calls the store directly."""
