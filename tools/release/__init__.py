"""What `./dev` calls to build a release."""
