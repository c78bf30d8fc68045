"""The same work, as an expert would write it with other libraries."""
