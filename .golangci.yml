version: "2"
linters:
  enable: [errorlint, misspell, revive, unconvert, unparam, wastedassign]
  settings:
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
