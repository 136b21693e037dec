"""Scratch kernels, tool calls, and results that fit a language model's context."""
