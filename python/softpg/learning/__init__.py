"""What an update rule is written with, and what runs it on a population."""
