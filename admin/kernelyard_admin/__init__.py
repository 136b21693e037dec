"""The server and administration commands of `kernelyard`, which need the full installation."""
