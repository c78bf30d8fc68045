"""Agents as files: saved whole, or exported for C and C++."""
