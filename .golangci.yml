version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usetesting
    - wastedassign
  settings:
    # Imports run one way: base < format < text, compute < tokenizer, model, kernels < inference, training < server < cli.
    # A rule's files may not import its package. Go itself refuses an import of cli, since that imports all the others.
    depguard:
      rules:
        format:
          files: ["${config-path}/internal/base/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/internal/format, desc: it is not a lower layer}]
        text:
          files: ["${config-path}/internal/{base,format,compute}/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/internal/text, desc: it is not a lower layer}]
        compute:
          files: ["${config-path}/internal/{base,format,text}/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/internal/compute, desc: it is not a lower layer}]
        tokenizer:
          files: ["${config-path}/{internal,model,kernels}/**", "!${config-path}/internal/server/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/tokenizer, desc: it is not a lower layer}]
        model:
          files: ["${config-path}/{internal,tokenizer,kernels}/**", "!${config-path}/internal/server/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/model, desc: it is not a lower layer}]
        kernels:
          files: ["${config-path}/{internal,tokenizer,model}/**", "!${config-path}/internal/server/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/kernels, desc: it is not a lower layer}]
        inference:
          files: ["${config-path}/{internal,tokenizer,model,kernels,training}/**", "!${config-path}/internal/server/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/inference, desc: it is not a lower layer}]
        training:
          files: ["${config-path}/{internal,tokenizer,model,kernels,inference}/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/training, desc: it is not a lower layer}]
        server:
          files: ["${config-path}/{internal,tokenizer,model,kernels,inference,training}/**", "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/internal/server, desc: it is not a lower layer}]
        testkit:
          files: [$all, "!$test"]
          deny: [{pkg: github.com/minigpt-go/minigpt/internal/testkit, desc: it is for tests}]
  exclusions:
    rules:
      - {path: ^internal/testkit/, linters: [depguard]}
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
