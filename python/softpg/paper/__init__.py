"""The experiments of Garg et al. (2022), as sweep files, and their figures."""
