# A tag such as v0.1.0, which must be the workspace's version, publishes a release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  # Everyday CI tests unoptimised programs, on the oldest and newest version of each runtime.
  test:
    needs: version
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: sudo --preserve-env env "PATH=$PATH" cargo xtask test --release --all-versions

  plugin:
    needs: version
    strategy:
      matrix:
        include:
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
          - {platform: windows-amd64, runner: windows-2025, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - run: cargo build --release --locked --package kubectl-podspy
      - run: target/release/kubectl-podspy --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/release/kubectl-podspy${{ matrix.suffix }}

  arm64:
    needs: version
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: linux-arm64
          path: target/dist

  publish:
    needs: [test, plugin, arm64]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: target/built
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - name: Build the rest, and push the images of both architectures
        run: |
          cargo xtask dist --push --repository "ghcr.io/${GITHUB_REPOSITORY,,}" \
            --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" \
            --with target/built/linux-arm64 \
            --plugin darwin-amd64=target/built/darwin-amd64/kubectl-podspy \
            --plugin darwin-arm64=target/built/darwin-arm64/kubectl-podspy \
            --plugin windows-amd64=target/built/windows-amd64/kubectl-podspy.exe
      - run: gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
