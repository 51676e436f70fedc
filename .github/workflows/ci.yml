# Every step is a Makefile target, and runs the same on a workstation.
name: ci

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
        include:
          - { runner: ubuntu-24.04, kernels: avx2 }
          - { runner: ubuntu-24.04-arm, kernels: neon }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make test
        env:
          REMAP_EXPECT_KERNELS: ${{ matrix.kernels }}
      - run: make demo test-view-faults test-race bench-once
      # One of these paths hides AVX2.
      - if: matrix.kernels == 'avx2'
        run: make test-cpu-paths

  check:
    strategy:
      fail-fast: false
      matrix:
        target: [lint-all check-api, interop, soak, interop-cloud, interop-gcs, test-ray, check-install, fuzz-once]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      # check-api reads the released commit.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      # It installs the S3 server.
      - uses: mamba-org/setup-micromamba@v2
      - if: matrix.target == 'check-install' || matrix.target == 'soak'
        run: sudo apt-get update && sudo apt-get install -y strace zsh
      - run: make ${{ matrix.target }}

  dist:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  compare:
    if: github.event_name == 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      # A pull request is checked out as a merge, whose first parent is the base.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make bench-compare BASE=HEAD^1
