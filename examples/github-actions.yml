# A GitHub Actions job that starts a run on your cluster, waits for it, and gates on its score.
# Copy it to .github/workflows/ in a fork of marsflow. The job needs no GPU: the cluster's workers do the work.
name: train
on: workflow_dispatch

jobs:
  train:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      # The name leaves out the attempt, so running the job again goes on with the same run.
      RUN: ci-${{ github.run_id }}
      MARSFLOW_STORE: ${{ vars.MARSFLOW_STORE }}
      TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
      TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
      TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
      AWS_REGION: ${{ vars.AWS_REGION }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Install marsflow
        run: go install -tags noserver ./cmd/marsflow
      - name: Start the run
        run: marsflow train examples/arithmetic.yaml --run "$RUN" --detach
      - name: Wait for it
        run: marsflow wait "$RUN" --timeout 5h
      - name: Check its record
        run: marsflow audit "$RUN"
      - name: Gate on its score
        run: marsflow eval "$RUN" --min-score 0.3
      - name: Free the workers if the job is cancelled
        if: cancelled()
        run: marsflow stop "$RUN"
