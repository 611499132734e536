"""Data that ships with skunsup."""

from skunsup.datasets._penguins import load_penguins
from skunsup.datasets._usarrests import load_usarrests

__all__ = ["load_penguins", "load_usarrests"]
