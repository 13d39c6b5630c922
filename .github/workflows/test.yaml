name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  local:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-python@v6
      with: {python-version: "3.11"}
    - run: bash .ci/run

  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with: {fetch-depth: 0} # The upgrade test builds the last release.
    - uses: actions/setup-python@v6
      with: {python-version: "3.11"}
    - uses: helm/kind-action@v1
      with: {install_only: true, version: v0.31.0}
    - run: make e2e-kind
