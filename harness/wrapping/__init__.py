"""Users' own PyG and DGL modules as victims. Importing this needs neither library."""

from harness.wrapping.libraries import DGLVictim, PyGVictim

__all__ = ["DGLVictim", "PyGVictim"]
