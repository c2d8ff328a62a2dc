"""Units, tables, bars and pictures, each as HTML and as text."""
