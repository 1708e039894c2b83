version: "2"
run:
  timeout: 1h # in .ci/run it gives way to the tests
linters:
  default: standard
  enable: [depguard, errorlint, lll, misspell, unconvert, unparam]
  # Use no nolint comments. The cache keeps findings by path, and misses the comment once that checkout is gone.
  settings:
    lll: {line-length: 120, tab-width: 4}
    depguard: # docs/development.md has the order of the packages
      rules:
        only-main-and-compat-name-a-recipe:
          list-mode: lax
          files: [$all, "!**/cmd/marsflow/*.go", "!**/compat.go", "!**/compat_test.go", "!**/recipes/*/*.go", "!$test"]
          deny:
            - {pkg: github.com/marsflow/marsflow/recipes/, desc: the core knows no recipe}
        tests-let-a-recipe-be-deleted:
          list-mode: lax
          files: [$test, "!**/compat_test.go", "!**/recipes/*/*.go"]
          deny:
            - {pkg: github.com/marsflow/marsflow/recipes/mars, desc: name it by its string}
        a-recipe-uses-only-what-is-public:
          list-mode: lax
          files: ["**/recipes/*/*.go", "!**/recipes/recipetest/*.go", "!$test"]
          deny:
            - {pkg: github.com/marsflow/marsflow/internal, desc: use the toolkit}
            - {pkg: github.com/marsflow/marsflow/recipes/, desc: use the toolkit}
            - {pkg: go.temporal.io, desc: use the toolkit}
        below-the-commands:
          list-mode: lax
          files: [$all, "!$test", "!**/cmd/**", "!**/marsflow.go", "!**/internal/{cli,control,report,tensorboard}/**", "!**/examples/debate/*.go"]
          deny:
            - {pkg: github.com/marsflow/marsflow$, desc: imports point down}
            - {pkg: github.com/marsflow/marsflow/internal/cli, desc: imports point down}
            - {pkg: github.com/marsflow/marsflow/internal/control, desc: imports point down}
            - {pkg: github.com/marsflow/marsflow/internal/report, desc: imports point down}
        below-workers:
          list-mode: lax
          files: [$all, "!$test", "!**/internal/{cli,control}/**", "!**/workers/**", "!**/recipes/recipetest/*.go"]
          deny:
            - {pkg: github.com/marsflow/marsflow/workers, desc: imports point down}
        below-workflows:
          list-mode: lax
          files: [$all, "!$test", "!**/internal/{cli,control}/**", "!**/{workers,workflows}/**", "!**/recipes/recipetest/*.go"]
          deny:
            - {pkg: github.com/marsflow/marsflow/workflows, desc: imports point down}
            - {pkg: github.com/marsflow/marsflow/activities, desc: imports point down}
        below-recipes:
          list-mode: lax
          files: ["**/{models,datasets,internal}/**", "!$test", "!**/internal/{cli,control,report,tensorboard}/**"]
          deny:
            - {pkg: github.com/marsflow/marsflow/recipes, desc: imports point down}
        below-models:
          list-mode: lax
          files: ["**/{datasets,internal}/**", "!$test", "!**/models/**", "!**/internal/{cli,control,report}/**"]
          deny:
            - {pkg: github.com/marsflow/marsflow/models, desc: imports point down}
    errorlint:
      errorf: false # %v is used on purpose, to keep a cause out of an error's chain
    staticcheck:
      checks: [all, -ST1005] # messages may start with a name, such as Temporal
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [lll]}
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
