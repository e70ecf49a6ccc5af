version: "2"

run:
  build-tags: [root, captures, etcd, netns, wine, packages, browser, soak, freeze, upgrade, gpu]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      # Closing a file that was only read, and printing to the terminal.
      exclude-functions: [(*os.File).Close, (*os.Root).Close, (net.Conn).Close, (net.Listener).Close, (*debug/elf.File).Close, (*archive/zip.ReadCloser).Close, (io.Closer).Close, (*net/http.Server).Close, golang.org/x/sys/unix.Close, golang.org/x/sys/windows.CloseHandle, (golang.org/x/sys/windows.Token).Close, os.RemoveAll, fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    depguard:
      rules:
        rules-are-pure:
          files: ["**/lease/*.go", "!$test"]
          allow: [$gostd]
        holder-and-store-know-only-the-rules:
          files: ["**/lease/holder/*.go", "**/lease/store/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/dibs-gpu/dibs/lease$]
          deny: [{pkg: github.com/dibs-gpu/dibs}]
        lock-files-need-no-daemon:
          files: ["**/compat/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/dibs-gpu/dibs/lease$, github.com/dibs-gpu/dibs/lease/holder$]
          deny: [{pkg: github.com/dibs-gpu/dibs}]
        config-stands-alone:
          files: ["**/config/*.go", "!$test"]
          deny: [{pkg: github.com/dibs-gpu/dibs}]
        migration-needs-no-daemon:
          files: ["**/migrate/*.go", "!$test"]
          deny: [{pkg: github.com/dibs-gpu/dibs/coordinator$}, {pkg: github.com/dibs-gpu/dibs/coordinator/client}, {pkg: github.com/dibs-gpu/dibs/lease/store}, {pkg: github.com/dibs-gpu/dibs/config}]
        a-run-does-not-wait-for-etcd:
          files: ["**/cmd/dibs/internal/cli/*.go", "**/cmd/dibs/internal/render/*.go", "!$test"]
          deny: [{pkg: github.com/dibs-gpu/dibs/coordinator$}, {pkg: github.com/dibs-gpu/dibs/lease/store}, {pkg: go.etcd.io}, {pkg: github.com/modelcontextprotocol}]
        client-is-light:
          files: ["**/coordinator/client/*.go", "**/coordinator/protocol/*.go", "!$test"]
          allow: [$gostd, golang.org/x/sys, github.com/dibs-gpu/dibs/lease$, github.com/dibs-gpu/dibs/coordinator/protocol]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
