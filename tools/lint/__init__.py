"""What `./dev` calls to check the code."""
