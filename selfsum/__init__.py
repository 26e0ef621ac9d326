"""Improve a summarizer from documents alone."""

__version__ = "0.1.0"
