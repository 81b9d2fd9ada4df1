# `make soak` runs mixed tasks among random kills, then looks for leftovers.
# tests/soak/__main__.py says what it runs and checks.

SOAK_TASKS ?= 20000
SOAK_SEED ?= 1

.PHONY: soak
soak:
	+@$(call prepare,test gvisor,all)
	@PYTHONPATH=tests $(PYTHON) -B -m soak --program $(BUILD)/sealcell \
		--tasks $(SOAK_TASKS) --seed $(SOAK_SEED)
