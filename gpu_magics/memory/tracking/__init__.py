"""The change and the peak of memory while code runs."""
