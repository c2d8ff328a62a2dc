"""Checking a status, or the errors that are pending on the devices."""
