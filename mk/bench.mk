# `make bench` runs every benchmark; BENCH='startup --rounds 1000' chooses. See tests/bench/.

.PHONY: bench
bench:
	@scripts/packages.sh install build bench
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent all $(BUILD)/bench/fill_log \
		$(BUILD)/bad-disk-sealcell
	@PYTHONPATH=tests $(PYTHON) -m bench --program $(BUILD)/sealcell $(BENCH)

$(BUILD)/bench/fill_log: $(BUILD)/obj/tests/bench/fill_log.o $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBS)
