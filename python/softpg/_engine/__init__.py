"""Buffers, random streams, and the recording and binding of an algorithm's operations."""
