"""softpg against its peers, side by side. Run ``python -m benchmarks`` from the source folder."""
