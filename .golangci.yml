version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, unparam]
  settings:
    errorlint:
      errorf: false # %v is used on purpose, to keep a cause out of an error's chain
    staticcheck:
      checks: [all, -ST1005] # messages may start with a name, such as Temporal
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
