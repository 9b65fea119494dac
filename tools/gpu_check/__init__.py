"""Everything that needs a real GPU, in one offline run. See docs/dev/gpu-check.md."""
