"""Coding agents and SDK programs, pointed at the proxy for the length of a run."""
