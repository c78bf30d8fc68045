"""From a CompiledEnv's functions to machine code. Only this package of ``envs`` imports Numba."""
