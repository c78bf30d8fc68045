"""Where C and C++ builds find the installed package."""

from pathlib import Path

from softpg import _core


def get_include() -> str:
    """The folder that holds softpg/softpg.h and the C++ headers."""
    return str(Path(_core.__file__).parent / "include")


def get_cmake_dir() -> str:
    """The value of softpg_DIR that makes ``find_package(softpg)`` work."""
    return str(Path(_core.__file__).parent / "lib" / "cmake" / "softpg")
