"""Simulators. Only this package imports gymnax and ale-py, and only on demand."""
