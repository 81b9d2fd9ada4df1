# Each tests/unit/test_NAME.c is one cmocka program; tests/unit/support is shared by all.

UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/unit/support/*.c))
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(UNIT_SOURCES))
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: unit-programs sanitized-unit-programs
unit-programs: $(UNIT_PROGRAMS)

sanitized-unit-programs:
	$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' LINK=shared unit-programs

# Tests of a program's own code.
$(filter $(BUILD)/unit/test_proxy_%,$(UNIT_PROGRAMS)): $(BUILD)/link/proxy.a
$(BUILD)/unit/test_relay: $(BUILD)/link/relay.a

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_SUPPORT) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $(filter-out %/core.a,$^) $(BUILD)/core.a $(LIBS) -lcmocka
