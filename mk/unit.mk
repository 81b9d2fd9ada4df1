# Each test_NAME.c under tests/unit is one cmocka program; tests/unit/support is shared by all.

UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c tests/unit/*/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/unit/support/*.c))
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(UNIT_SOURCES))
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: unit-programs sanitized-unit-programs
unit-programs: $(UNIT_PROGRAMS)

sanitized-unit-programs:
	$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' LINK=shared unit-programs

# Tests of a program's own code.
$(filter $(BUILD)/unit/test_proxy_%,$(UNIT_PROGRAMS)): $(BUILD)/link/proxy.a
REPLY_TEST_OBJECTS := $(BUILD)/obj/tests/fuzz/reply_driver.o $(BUILD)/obj/tests/fuzz/reply_encoder.o
REPLY_TEST_LIBS = $(call pkg_config_libs,zlib libbrotlidec libbrotlienc libzstd)
REPLY_TESTS := $(filter $(BUILD)/unit/reply/%,$(UNIT_PROGRAMS))
$(REPLY_TESTS): $(BUILD)/obj/tests/unit/reply/rig.o $(REPLY_TEST_OBJECTS) $(BUILD)/link/proxy.a
$(REPLY_TESTS): UNIT_LIBS = $(REPLY_TEST_LIBS)
$(BUILD)/unit/test_relay $(BUILD)/unit/sync/test_relay_syncs: $(BUILD)/link/relay.a
$(BUILD)/unit/sync/test_guest_side: $(BUILD)/link/agent.a
$(BUILD)/unit/mux/test_pipe_pump: $(BUILD)/obj/programs/agent/pipe_pump.o
$(filter $(BUILD)/unit/mux/%,$(UNIT_PROGRAMS)): $(BUILD)/obj/tests/unit/mux/pair.o
$(filter $(BUILD)/unit/sync/%,$(UNIT_PROGRAMS)): $(BUILD)/obj/tests/unit/sync/rig.o

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_SUPPORT) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) $(filter $(BUILD)/link/%,$^) \
		$(BUILD)/core.a $(UNIT_LIBS) $(LIBS) -lcmocka
