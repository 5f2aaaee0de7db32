"""A policy's value from a log, and how sure that is. docs/method/evaluation.md explains how."""
