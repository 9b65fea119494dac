"""Reports and comparisons for people: in the terminal, as HTML and as CSV."""
