# The benchmarks. BENCHFLAGS goes to compare.py, as in BENCHFLAGS='--only grpo,memory --steps 1', or to grader.py.
include bench/control_plane.mk bench/vllm.mk

COMPARE = $(TRL)/bin/python -B bench/compare.py $(TOOLS)/bin/marsflow $(GSM8K) --out $(TOOLS)/bench.json

.PHONY: bench bench-trl bench-scale bench-status bench-grader

bench: need-data build $(TRL) $(TRL_VLLM) $(TOOLS)/llama-cpp $(CONTROL_PLANE_TESTS)
	$(COMPARE) --llama-cpp $(TOOLS)/llama-cpp/bin --vllm $(VLLM)/bin/vllm --vllm-python $(TRL_VLLM)/bin/python \
		--control-plane $(CONTROL_PLANE_TESTS) $(BENCHFLAGS)

bench-trl: need-data build $(TRL)
	$(COMPARE) --only grpo,memory $(BENCHFLAGS)

bench-scale:
	go test ./workers -run '^$$' -bench Scale -benchtime 1x -v -timeout 2h $(BENCHFLAGS)

bench-status:
	go test ./activities -run '^$$' -bench StatusAndStart -benchtime 1x -v

bench-grader: need-data build $(TOOLS)/math-verify
	$(TOOLS)/math-verify/bin/python -B bench/grader.py $(TOOLS)/bin/marsflow $(MARSFLOW_TEST_DATA)/math500.json $(BENCHFLAGS)
