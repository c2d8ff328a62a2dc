"""An array's statistics, computed where the array is."""
