"""Calls, histories, findings and reports as plain data, and the oracle. Nothing here runs a subject."""
