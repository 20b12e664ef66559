name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests install the first release from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # With CI set, a test fails where it would skip for want of a tool. GoReplay needs libpcap.
      - run: sudo apt-get update && sudo apt-get install --yes libpcap-dev wrk
      - run: make test

  images:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-images BUILDER=docker
