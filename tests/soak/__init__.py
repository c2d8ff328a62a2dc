"""Seeded random cells that mix every magic with exceptions, interrupts, threads and the live monitor."""
