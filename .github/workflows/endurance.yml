name: Endurance

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        command: [sanitize address, sanitize thread, endurance]
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The version comes from the tags.
      - run: ./dev system
      - run: ./dev ${{ matrix.command }}
