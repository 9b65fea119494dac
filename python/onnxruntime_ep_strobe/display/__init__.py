"""What all results share to be shown: the terminal, the HTML page and its scripts, and files."""
