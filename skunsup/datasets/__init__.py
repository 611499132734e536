"""Data that ships with skunsup."""

from skunsup.datasets._usarrests import load_usarrests

__all__ = ["load_usarrests"]
