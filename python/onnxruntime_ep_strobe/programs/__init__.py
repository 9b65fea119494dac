"""Putting Strobe under programs that make their own sessions."""
