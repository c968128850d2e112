version: "2"
run:
  build-tags: [system]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets:
      - std-error-handling
  settings:
    # Imports run one way. CONTRIBUTING.md has the map of these layers.
    depguard:
      rules:
        # The wiring of a node.
        node:
          files: ["${base-path}/internal/node/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/client, desc: it is no part of a node }
            - { pkg: github.com/heatsink-kv/heatsink/chaos, desc: it is no part of a node }
            - { pkg: github.com/heatsink-kv/heatsink/internal/testkit, desc: it is no part of a node }
        # A request's way, and the cluster's own affairs.
        control-and-data:
          files: ["${base-path}/internal/control/**", "${base-path}/internal/data/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/internal/node, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/client, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/chaos, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/testkit, desc: it is a higher layer }
        # Replicas, the planner and the detector.
        partitions-and-policy:
          files: ["${base-path}/partition/**", "${base-path}/placement/**", "${base-path}/hotspot/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/internal/node, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/client, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/chaos, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/testkit, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/control, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data, desc: it is a higher layer }
        # The disk and the network.
        storage-and-rpc:
          files: ["${base-path}/storage/**", "${base-path}/internal/rpc/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/internal/node, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/client, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/chaos, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/testkit, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/control, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/partition, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/placement, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/hotspot, desc: it is a higher layer }
        # These import none of the layers that they serve.
        observe-and-security:
          files: ["${base-path}/internal/observe/**", "${base-path}/internal/security/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/internal/node, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/client, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/chaos, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/testkit, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/control, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/partition, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/placement, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/hotspot, desc: it is a higher layer }
            - { pkg: github.com/heatsink-kv/heatsink/storage, desc: it is a higher layer }
        # The ground floor imports only itself and the public messages.
        ground-floor:
          files: ["${base-path}/internal/keyspace/**", "${base-path}/internal/operation/**", "${base-path}/internal/clock/**", "${base-path}/internal/version/**", "${base-path}/internal/slicex/**", "${base-path}/internal/syncx/**", "${base-path}/internal/input/**", "${base-path}/internal/plain/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/heatsink-kv/heatsink/internal/keyspace
            - github.com/heatsink-kv/heatsink/internal/operation
            - github.com/heatsink-kv/heatsink/internal/clock
            - github.com/heatsink-kv/heatsink/internal/version
            - github.com/heatsink-kv/heatsink/internal/slicex
            - github.com/heatsink-kv/heatsink/internal/syncx
            - github.com/heatsink-kv/heatsink/internal/input
            - github.com/heatsink-kv/heatsink/internal/plain
            - github.com/heatsink-kv/heatsink/internal/peerpb
            - github.com/heatsink-kv/heatsink/proto
          deny:
            - { pkg: github.com/heatsink-kv/heatsink, desc: it is a higher layer }
        # Raft is driven from one place. The store only implements its interfaces for logs and votes.
        raft:
          files: ["$all", "!${base-path}/partition/internal/consensus/**", "!${base-path}/storage/**"]
          deny:
            - { pkg: github.com/hashicorp/raft, desc: only partition/internal/consensus drives raft }
        # A program that uses the client links neither Pebble nor raft.
        client:
          files: ["${base-path}/client/**", "${base-path}/internal/data/route/**", "!$test"]
          deny:
            - { pkg: github.com/heatsink-kv/heatsink/internal/node, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/internal/control, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data/gateway, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data/admission, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/internal/data/salt, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/partition, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/placement, desc: it is for nodes only }
            - { pkg: github.com/heatsink-kv/heatsink/storage, desc: it is for nodes only }
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: error-return
        - name: error-naming
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
