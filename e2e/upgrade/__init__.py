"""Upgrades of a local stack from each released version. test_helm_upgrade.py covers the chart."""
