"""Connections, notifications, migrations and the installation of database routines."""
