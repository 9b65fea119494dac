"""What `./dev` calls to check the code and build a release."""
