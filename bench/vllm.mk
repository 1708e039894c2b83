# TRL on top of the vLLM and the PyTorch that marsflow's side uses.
TRL_VLLM = $(TOOLS)/trl-vllm

$(TRL_VLLM): | $(TOOLS)/vllm
	$(VLLM)/bin/python -m venv --system-site-packages $@
	$@/bin/python -m pip install --quiet trl==1.21.0 peft==0.22.0 || { rm -rf $@; exit 1; }
