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
      - run: cargo build --release --locked --package tenure --package tenure-conform
      - name: The tag is the version
        run: test "$(target/release/tenure --version)" = "tenure ${GITHUB_REF_NAME#v}"
      - run: scripts/check-conform target/release
      - run: scripts/check-packages target/release
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.machine }}
          path: target/release/tenure

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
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
