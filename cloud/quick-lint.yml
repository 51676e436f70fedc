# As .golangci.yml, without the checks that read the source of each dependency.
version: "2"
linters:
  enable: [errorlint, misspell, revive, unconvert, unparam, wastedassign]
  disable: [staticcheck]
  settings:
    govet:
      disable: [lostcancel, printf, inline]
    errcheck:
      # Closing what was only read, and printing to a terminal or into memory.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      - linters: [errcheck]
        source: "defer .*\\.Close\\(\\)"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rowremap/remap]
