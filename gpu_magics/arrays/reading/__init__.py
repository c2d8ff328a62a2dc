"""Reading any library's array from its device."""
