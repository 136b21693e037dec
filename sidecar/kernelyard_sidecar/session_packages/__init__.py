"""Lists, removes and migrates the packages of a session's virtual environment, without importing any of them.

`root` is the environment's directory. It has one site-packages directory for each Python minor version that used it.
"""
