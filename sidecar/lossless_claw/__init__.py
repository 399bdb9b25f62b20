"""Lossless context management for OpenClaw. Start reading at `engine.py`."""

__version__ = "0.2.0"
