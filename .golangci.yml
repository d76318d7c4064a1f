version: "2"
run:
  build-tags: [bench, browser, clients, compat, console, corpus, e2b, evals, failpoints, firecracker, fleet]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 120
      tab-width: 4
    errcheck:
      exclude-functions: [golang.org/x/sys/unix.Close, (io.Closer).Close]
    errorlint:
      # System calls and io.EOF are never wrapped where they are compared.
      comparison: false
    revive:
      rules:
        - {name: exported}
        - {name: package-comments}
        - {name: context-as-argument}
        - {name: indent-error-flow}
        - {name: unused-parameter}
        - {name: var-naming}
  exclusions:
    presets: [std-error-handling]
    rules:
      # These are test helpers, which are exported only so that each suite can import them.
      - {path: ^test/harness/, linters: [revive], text: should have comment}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/hearth-sandbox]
