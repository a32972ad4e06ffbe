"""Specs, components and their discovery. It imports neither torch nor a component."""
