"""Runs many cells while injecting faults in a seeded order, then compares their side effects with the database."""
