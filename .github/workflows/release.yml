# A tag such as v0.1.0 makes a GitHub release. With the repository variable PUBLISH set to true, and this
# workflow named as a trusted publisher in both registries, it also publishes to PyPI and npm.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # musl's package has the licence text for the third-party notices.
      - run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - name: Build the executable and the observer
        shell: bash
        run: |
          tenure=$(scripts/build-release | tail -n 1)
          install -D "$tenure" built/bin/tenure
          cargo install --locked --path crates/tenure-conform --root built
      - name: The tag is the version
        run: test "$(built/bin/tenure --version)" = "tenure ${GITHUB_REF_NAME#v}"
      - run: TENURE_TEST_BINARY=$PWD/built/bin/tenure cargo test --locked --package tenure --test suite
      - run: scripts/check-conform built/bin
      - run: scripts/check-packages built/bin
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.machine }}
          path: built/bin/tenure

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      # The third-party notices come from the toolchain, the crates' sources and musl's package.
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install --yes musl
      - uses: actions/download-artifact@v6
        with:
          path: built
      - run: chmod +x built/*/tenure && packaging/build dist built/x86_64/tenure built/aarch64/tenure
      - run: sha256sum tenure-* > SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist

  publish:
    needs: release
    if: vars.PUBLISH == 'true'
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - run: mkdir wheels && mv dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - run: npm publish ./dist/*.tgz
