"""The local stack that `kernelyard dev` runs on loopback without Docker, and the reference page generator."""
