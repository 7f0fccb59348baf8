# A tag such as v0.1.0 makes a GitHub release. With the repository variable PUBLISH set to true, and this
# workflow named as a trusted publisher in both registries, it also publishes to PyPI and npm. Each of the five
# npm packages must have been published once by hand before it can have a trusted publisher.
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

  build-macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/build-release
      - run: TENURE_TEST_BINARY=$PWD/target/aarch64-apple-darwin/release/tenure cargo test --locked --package tenure --test suite
      - uses: actions/upload-artifact@v5
        with:
          name: macos
          path: target/aarch64-apple-darwin/release/tenure

  pack:
    needs: [build, build-macos]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      # The third-party notices come from the toolchain, the crates' sources and the C runtimes' packages.
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install --yes musl gcc-mingw-w64-x86-64 llvm
      - run: scripts/build-release --target x86_64-pc-windows-gnu
      - uses: actions/download-artifact@v6
        with:
          path: built
      - run: chmod +x built/*/tenure
      - run: packaging/build dist built/{x86_64,aarch64,macos}/tenure target/x86_64-pc-windows-gnu/release/tenure.exe
      - run: scripts/inspect_packages.py dist
      - run: sha256sum tenure-* > SHA256SUMS
        working-directory: dist
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist

  try:
    needs: pack
    strategy:
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --no-index --find-links dist tenure && tenure doctor --require run,leftover,service,lookup
      - run: npm install --offline ./dist/tenure-[0-9]*.tgz ./dist/tenure-${{ matrix.platform }}-*.tgz
      - run: npx --no-install tenure doctor --require run,leftover,service,lookup

  release:
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  publish-pypi:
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

  publish-npm:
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
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      # The main package goes last, since it does not work until the others are there.
      - run: for package in ./dist/tenure-[a-z]*.tgz ./dist/tenure-[0-9]*.tgz; do npm publish "$package"; done
