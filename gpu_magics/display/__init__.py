"""Units, tables, bars and charts, each as HTML and as text."""
