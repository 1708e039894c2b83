# The two test binaries that bench/control_plane.py compares. Both are built with this tree's benchmark.
CONTROL_PLANE_BASE ?= a220388
CONTROL_PLANE_TESTS = $(TOOLS)/bin/workers.test $(TOOLS)/bin/workers-$(CONTROL_PLANE_BASE).test
CONTROL_PLANE_WORK = workers/control_plane_test.go workers/scale_test.go

.PHONY: bench-control-plane $(TOOLS)/bin/workers.test

bench-control-plane: $(CONTROL_PLANE_TESTS)
	python3 -B bench/control_plane.py $^

$(TOOLS)/bin/workers.test:
	go test -c -o $@ ./workers

$(TOOLS)/bin/workers-%.test: $(CONTROL_PLANE_WORK)
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
	cp $^ "$$source/workers" && go test -C "$$source" -c -o $@ ./workers
