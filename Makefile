# docs/development.md describes these targets. Each installs the tools that it needs into TOOLS.
TOOLS ?= $(CURDIR)/.tools
TORCH ?= $(TOOLS)/torch
TRL ?= $(TOOLS)/trl
UV = $(TOOLS)/uv
CONDA = micromamba create --quiet --yes --channel conda-forge --prefix
GSM8K = $(MARSFLOW_TEST_DATA)/gsm8k-train.jsonl
PYTHON_SOURCES = $(shell git ls-files '*.py')

.PHONY: build test test-upgrade lint test-llama-cpp test-math-verify test-peft test-tensorboard test-gpu
.PHONY: reference need-data

build:
	go build -o $(TOOLS)/bin/marsflow ./cmd/marsflow

test: $(UV)
	MARSFLOW_UV=$(UV)/bin/uv go test -timeout 30m $(TESTFLAGS) ./...
	go test -C examples/debate $(TESTFLAGS) ./...

# The commit whose runs and workflows must go on under this one.
EARLIER ?= 4e5d27b

test-upgrade: $(TOOLS)/bin/marsflow-$(EARLIER)
	go test ./cmd/marsflow -count 1 -v -timeout 1h -run TestUpgrade -earlier $<

$(TOOLS)/bin/marsflow-%:
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
	go build -C "$$source" -o $@ ./cmd/marsflow

lint: $(TOOLS)/lint $(TOOLS)/python $(TOOLS)/bin/workflowcheck
	go vet ./...
	go vet -tags noserver ./cmd/... ./workers/...
	$(TOOLS)/lint/bin/golangci-lint run
	cd examples/debate && $(TOOLS)/lint/bin/golangci-lint run
	$(TOOLS)/bin/workflowcheck -test=false ./workflows
	$(TOOLS)/lint/bin/actionlint examples/github-actions.yml .github/workflows/*.yml
	$(TOOLS)/python/bin/ruff check $(PYTHON_SOURCES)
	$(TOOLS)/python/bin/mypy $(PYTHON_SOURCES)

test-llama-cpp: $(TOOLS)/llama-cpp $(TRL)
	$(TRL)/bin/python internal/remote/testdata/with_llama_cpp.py $(TOOLS)/llama-cpp/bin/llama-server go test ./internal/remote -count 1 -v -run RealServer

test-math-verify: $(TOOLS)/math-verify
	go test ./internal/rewards -count 1 -v -run MathVerify -math-verify-python $</bin/python

test-peft: $(TORCH)
	go test ./models -count 1 -v -run InTransformersAndPEFT -python $(TORCH)/bin/python

test-tensorboard: $(TOOLS)/tensorboard
	go test ./internal/tensorboard -count 1 -v -tensorboard-python $(TOOLS)/tensorboard/bin/python

GPU_CHECKS = Match|Agree|Bfloat16|MicroBatches$$|LongPast|ShareABatch|CacheSlots|Segments
# With these two, nothing is downloaded unless the plugin is missing.
GPU_SKIP ?= /smollm2
GPU_MODEL ?= models/testdata/qwen3

test-gpu:
ifeq ($(shell nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU'),0)
	@echo "Skipped: nvidia-smi finds no CUDA card on this machine."
else
	$(MAKE) build
	$(TOOLS)/bin/marsflow doctor --devices auto || $(TOOLS)/bin/marsflow doctor --install-cuda --devices auto
	go test ./models -count 1 -v -timeout 1h -run '$(GPU_CHECKS)' -skip '$(GPU_SKIP)' -devices auto
	$(TOOLS)/bin/marsflow bench $(GPU_MODEL) --devices auto --dtype bfloat16
endif

reference: need-data $(TORCH) $(TRL)
	$(TRL)/bin/python models/testdata/reference.py
	$(TORCH)/bin/python models/testdata/text_reference.py
	$(TORCH)/bin/python internal/template/testdata/chats.py
	$(TORCH)/bin/python internal/template/testdata/spacing.py

need-data:
	@test -f "$(GSM8K)" || { echo "Set MARSFLOW_TEST_DATA to the folder of public data: see docs/development.md" >&2; exit 2; }

$(TOOLS)/lint:
	$(CONDA) $@ golangci-lint=2.12.2 actionlint

$(TOOLS)/temporal:
	$(CONDA) $@ temporalio-cli=1.7.0

$(TOOLS)/llama-cpp:
	$(CONDA) $@ llama.cpp

$(TOOLS)/bin/workflowcheck:
	GOBIN=$(@D) go install go.temporal.io/sdk/contrib/tools/workflowcheck@v0.6.0

# It is built outside this module, because it pins a retracted release of lz4.
$(TOOLS)/bin/versitygw:
	GOBIN=$(@D) go install github.com/versity/versitygw/cmd/versitygw@v1.8.0

VENV = python3 -m venv $@ && $@/bin/pip install --quiet $(1) || { rm -rf $@; exit 1; }

$(TOOLS)/python:
	$(call VENV,mypy==2.5.0 ruff==0.17.8)

$(UV):
	$(call VENV,uv==0.14.0)

$(TOOLS)/math-verify:
	$(call VENV,math-verify==0.9.0)

$(TOOLS)/tensorboard:
	$(call VENV,tensorboard)

$(TRL):
	$(call VENV,torch transformers trl peft datasets gguf)

include dist.mk gpukit/gpukit.mk
include experiments/experiments.mk
include models/servers.mk models/torch/torch.mk internal/manual/manual.mk
include bench/bench.mk
include chaos.mk recipes/program/program.mk internal/config/reference.mk recipes/sft/sft.mk
include deploy/deploy.mk
