# The test suite on each platform's own kernel. `.ci/run` has the checks that need a guest, Wine or a browser.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: cargo test --locked --workspace
      - name: The suite, on the executable that the packages carry
        if: runner.os == 'Linux'
        shell: bash
        run: |
          tenure=$(scripts/build-release | tail -n 1)
          TENURE_TEST_BINARY=$tenure cargo test --locked --workspace --test suite
