"""The commands. Docstrings are help text, and parameter names become option names.

`kernelyard --help` imports every module, so each imports the server packages lazily.
"""
