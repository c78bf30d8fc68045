"""What any program needs: checks, files, memory, progress bars and optional packages."""
