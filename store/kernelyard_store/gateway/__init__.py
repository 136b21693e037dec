"""The kernels and clients of the Jupyter gateway."""
