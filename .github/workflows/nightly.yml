# The checks that find more the longer they run, and those that take too long for each change.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      # Each night goes on from the inputs that earlier nights found.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/go-build/fuzz
          key: fuzz-${{ github.run_id }}
          restore-keys: fuzz-
      - run: make fuzz FUZZTIME=3m
      # Copied into a checkout, these make go test repeat the failure.
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failing-inputs
          path: "**/testdata/fuzz/**"

  soak:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: sudo apt-get update && sudo apt-get install -y strace
      # The log shows the seed, with which the same command repeats the run.
      - run: make soak SOAK_OPERATIONS=2000 SOAK_SEED=${{ github.run_number }} KILLS=1000 ARGS=-rP

  # Every step of the fault sweeps under the race detector.
  race:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make test-race RACE_FLAGS='-timeout 3h'
