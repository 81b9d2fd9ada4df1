# `make bench` runs every benchmark; BENCH='startup --rounds 1000' chooses. See tests/bench/.

# The last release that runs on Node 20.
SANDBOX_RUNTIME := @anthropic-ai/sandbox-runtime@0.0.78

.PHONY: bench
bench:
	@scripts/packages.sh install build bench
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent all $(BUILD)/bench/fill_log \
		$(BUILD)/bad-disk-sealcell $(BUILD)/bench/sandbox-runtime/installed
	@PYTHONPATH=tests $(PYTHON) -m bench --program $(BUILD)/sealcell $(BENCH)

$(BUILD)/bench/fill_log: $(BUILD)/obj/tests/bench/fill_log.o $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/bench/sandbox-runtime/installed: mk/bench.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	npm install --global --prefix $(@D) --ignore-scripts --prefer-offline --no-audit --no-fund \
		--loglevel=error $(SANDBOX_RUNTIME)
	@touch $@
