"""Adapters for other libraries. Nothing else in softpg imports them."""
