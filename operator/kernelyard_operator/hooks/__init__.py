"""The installation and uninstallation steps that the Helm chart runs as hooks."""
