"""Measures Kernelyard with many claims, many sessions, a long history, and under sustained load."""
