version: "2"

run:
  build-tags: [lab, kubernetes, manual, soak]
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - gocyclo
    - interfacebloat
    - intrange
    - makezero
    - misspell
    - nestif
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocognit:
      min-complexity: 25
    gocyclo:
      min-complexity: 20
    interfacebloat:
      max: 20
    depguard:
      rules:
        # These know nothing else of lund.
        vocabulary:
          list-mode: strict
          files: ["**/daemon/volume/*.go", "**/daemon/reconcile/*.go", "**/daemon/blocking/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/text
        # What is on the host, what is recorded, and how a phase changes.
        data:
          list-mode: strict
          files: ["**/daemon/host/*.go", "**/daemon/records/*.go", "**/daemon/lifecycle/*.go", "**/daemon/claims/*.go", "**/daemon/catalog/*.go", "**/daemon/layer/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host$
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/fencing$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/atomicfile$
            - golang.org/x/sys
        # A plan is pure. With no driver, no context and no package os, it cannot reach the host.
        plans:
          list-mode: strict
          files: ["**/daemon/layer/*/*plan/*.go", "!$test"]
          allow:
            - cmp
            - crypto/hmac
            - crypto/sha256
            - encoding/hex
            - errors
            - fmt
            - maps
            - net/netip
            - slices
            - strconv
            - strings
            - time
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host$
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/fencing$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/layer$
        # A layer acts through the interfaces of host/driver, and imports no other layer.
        lun-layer:
          list-mode: strict
          files: ["**/daemon/layer/lun/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/fencing$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/blocking$
            - github.com/lund-storage/lund/daemon/claims$
            - github.com/lund-storage/lund/daemon/sessions$
            - github.com/lund-storage/lund/daemon/layer$
            - github.com/lund-storage/lund/daemon/layer/lun/
        # The layers above the LUN know nothing of iSCSI.
        link-layer:
          list-mode: strict
          files: ["**/daemon/layer/link/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host/driver$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/layer$
            - github.com/lund-storage/lund/daemon/layer/link/
        # The same.
        mounts-layer:
          list-mode: strict
          files: ["**/daemon/layer/mounts/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/mountpoints$
            - github.com/lund-storage/lund/daemon/layer$
            - github.com/lund-storage/lund/daemon/layer/mounts/
            - github.com/google/uuid
        # The same.
        crypt-layer:
          list-mode: strict
          files: ["**/daemon/layer/crypt/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/layer$
            - github.com/lund-storage/lund/daemon/layer/crypt/
            - github.com/google/uuid
        # The same.
        lvm-layer:
          list-mode: strict
          files: ["**/daemon/layer/lvm/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/host
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/layer$
            - github.com/lund-storage/lund/daemon/layer/lvm/
        # The stack knows no layer by name.
        stack:
          list-mode: strict
          files: ["**/daemon/stack/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/lund-storage/lund/daemon/volume$
            - github.com/lund-storage/lund/daemon/blocking$
            - github.com/lund-storage/lund/daemon/host$
            - github.com/lund-storage/lund/daemon/records$
            - github.com/lund-storage/lund/daemon/lifecycle$
            - github.com/lund-storage/lund/daemon/claims$
            - github.com/lund-storage/lund/daemon/reconcile$
            - github.com/lund-storage/lund/daemon/layer$
        # The logic runs on any machine, the fake one included.
        logic:
          list-mode: lax
          files: ["**/daemon/engine/*.go", "**/daemon/probe/*.go", "**/daemon/inventory/*.go", "**/daemon/survey/*.go", "**/daemon/drains/*.go", "**/daemon/trial/*.go", "**/daemon/preview/*.go", "**/daemon/sessions/*.go", "**/daemon/mountpoints/*.go", "**/daemon/daemons/*.go", "**/daemon/fencing/*.go", "!$test"]
          deny:
            - {pkg: github.com/lund-storage/lund/daemon/barrier, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/block$, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/devmapper, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/events, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/failfast, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/filesystems, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/iscsi, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/linux, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/deviceunit, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/luks, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/lvm, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/program, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/multipath, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/scsi, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/sysfs, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/udevhold, desc: use host/driver}
            - {pkg: github.com/lund-storage/lund/daemon/units, desc: use host/driver}
        # A driver does what it is told.
        drivers:
          list-mode: lax
          files: ["**/daemon/barrier/*.go", "**/daemon/block/*.go", "**/daemon/devmapper/*.go", "**/daemon/events/*.go", "**/daemon/failfast/*.go", "**/daemon/filesystems/*.go", "**/daemon/iscsi/*.go", "**/daemon/linux/*.go", "**/daemon/deviceunit/*.go", "**/daemon/luks/*.go", "**/daemon/lvm/*.go", "**/daemon/multipath/*.go", "**/daemon/scsi/*.go", "**/daemon/sysfs/*.go", "**/daemon/udevhold/*.go", "**/daemon/units/*.go", "!$test"]
          deny:
            - {pkg: github.com/lund-storage/lund/daemon/layer, desc: drivers hold no logic}
            - {pkg: github.com/lund-storage/lund/daemon/stack, desc: drivers hold no logic}
            - {pkg: github.com/lund-storage/lund/daemon/records, desc: drivers hold no logic}
            - {pkg: github.com/lund-storage/lund/daemon/lifecycle, desc: drivers hold no logic}
            - {pkg: github.com/lund-storage/lund/daemon/reconcile, desc: drivers hold no logic}
            - {pkg: github.com/lund-storage/lund/daemon/sessions, desc: drivers hold no logic}
        # Only cmd/lund makes an engine.
        engine:
          list-mode: lax
          files: ["**/daemon/**/*.go", "**/dbus/**/*.go", "**/cmd/lunctl/*.go", "**/contrib/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/lund-storage/lund/daemon/engine, desc: take an interface}
        # D-Bus is a way in, and the daemon does not know of it.
        daemon:
          list-mode: lax
          files: ["**/daemon/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/lund-storage/lund/dbus, desc: imports point from dbus to daemon}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A test tells one story from start to end.
      - path: _test\.go
        linters: [gocognit, gocyclo, nestif]
    presets:
      - std-error-handling # Close, Flush, Remove and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lund-storage/lund]
