# A tag such as v0.2.0 publishes the wheels to PyPI, and the collector's image to GitHub's registry.
# Started by hand, it builds and tries them, and publishes nothing.
#
# PyPI must first list this workflow, with the environment `release`, as a trusted publisher.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        include:
          # Zig links against the old glibc that pyproject.toml names, whatever the runner has.
          - { runner: ubuntu-24.04, flags: --zig }
          - { runner: ubuntu-24.04-arm, flags: --zig }
          - { runner: macos-15-intel }
          - { runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install Rust and maturin
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          pip install 'maturin[zig]>=1.9,<2'
      - name: Build the wheel
        run: maturin build --release --out dist ${{ matrix.flags }}
      - name: Try it
        run: |
          pip install dist/*.whl
          swarm demo --once
      - name: Check that the tag names this version
        if: github.event_name == 'push'
        run: test "$(swarm --version)" = "swarm ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error

  image:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: amd64 }
          - { runner: ubuntu-24.04-arm, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: >
          docker build --file deploy-cli/image/swarm.Dockerfile --build-arg FEATURES=cluster
          --tag "swarm:$ARCHITECTURE" .
      - name: Try it
        run: docker run --rm "swarm:$ARCHITECTURE" swarm demo --once
      - name: Save it
        run: docker save --output "$ARCHITECTURE.tar" "swarm:$ARCHITECTURE"
      - uses: actions/upload-artifact@v5
        with:
          name: image-${{ matrix.architecture }}
          path: ${{ matrix.architecture }}.tar
          if-no-files-found: error

  publish-image:
    if: github.event_name == 'push'
    needs: [wheel, image]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: image-*
          merge-multiple: true
      - name: Push both architectures under one name
        env:
          TOKEN: ${{ github.token }}
        run: |
          # A registry's names are in lower case.
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for architecture in amd64 arm64; do
            docker load --input "$architecture.tar"
            docker tag "swarm:$architecture" "$image-$architecture"
            docker push "$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"

  # Last, since PyPI never takes the same version twice.
  publish-wheels:
    needs: publish-image
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
