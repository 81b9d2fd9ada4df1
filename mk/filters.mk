# The helpers' seccomp filters. scripts/compile_filter.c compiles each programs/PROGRAM/NAME.policy to
# the header programs/PROGRAM/NAME_filter.h in $(BUILD)/gen, which defines NAME_filter.

FILTER_TOOL := $(BUILD)/tools/compile-filter
FILTER_TOOL_OBJECTS := $(BUILD)/obj/scripts/compile_filter.o
FILTER_POLICIES := $(wildcard programs/*/*.policy)
filter_headers = $(patsubst %.policy,$(BUILD)/gen/%_filter.h,$(filter $1,$(FILTER_POLICIES)))

$(call filter_headers,programs/proxy/% programs/frontend/%): runtime/confine/event_loop.policy

$(BUILD)/gen/%_filter.h: %.policy $(FILTER_TOOL)
	@mkdir -p $(@D)
	$(FILTER_TOOL) $(*F)_filter $(filter %.policy,$^) >$@

# A program's filters must exist before its sources are compiled or linted.
$(foreach dir,$(sort $(dir $(FILTER_POLICIES))),$(foreach source,$(basename $(wildcard $(dir)*.c)), \
	$(eval $(BUILD)/obj/$(source).o $(BUILD)/lint/$(source).tidy: | $(call filter_headers,$(dir)%))))

# The build machine's compiler, where $(CC) makes programs that cannot run here; otherwise empty.
ifeq ($(origin CC_FOR_BUILD),undefined)
CC_FOR_BUILD := $(if $(filter $(shell uname -m)-%,$(shell $(CC) -dumpmachine)),,cc)
endif

ifeq ($(CC_FOR_BUILD),)

$(FILTER_TOOL): $(FILTER_TOOL_OBJECTS) $(call objects_of,$(BASE) $(RESOLVER))
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBS)

else

# The tool is built for this machine, but with the target's tables of syscall numbers and constants:
# those two files go through the target's preprocessor, and so take their values from its headers.
LIBS_FOR_BUILD ?= -lseccomp -ljansson -lnettle -lsodium -lunistring -lm
FOR_BUILD := $(BUILD)/for-build
COMPILE_FOR_BUILD = $(CC_FOR_BUILD) -std=gnu11 -ffunction-sections -fdata-sections
SOURCE_FLAGS := $(filter-out $(CPPFLAGS),$(ALL_CPPFLAGS)) -MMD -MP

$(FILTER_TOOL): $(patsubst $(BUILD)/obj/%,$(FOR_BUILD)/%, \
		$(FILTER_TOOL_OBJECTS) $(call objects_of,$(BASE) $(RESOLVER)))
	@mkdir -p $(@D)
	$(CC_FOR_BUILD) -Wl,--gc-sections -o $@ $^ $(LIBS_FOR_BUILD)

$(FOR_BUILD)/compiler/seccomp/list.o $(FOR_BUILD)/compiler/seccomp/constants.o: $(FOR_BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(SOURCE_FLAGS) -MT $@ -MF $(@:.o=.d) -E -o $(@:.o=.i) $<
	$(COMPILE_FOR_BUILD) -c -o $@ $(@:.o=.i)

.SECONDEXPANSION:
$(FOR_BUILD)/%.o: %.c | $$(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_FOR_BUILD) $(SOURCE_FLAGS) -c -o $@ $<

$(FOR_BUILD)/gen/%.o: $(BUILD)/gen/%.c | $$(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_FOR_BUILD) $(SOURCE_FLAGS) -c -o $@ $<

-include $(shell find $(FOR_BUILD) -name '*.d' 2>/dev/null)

endif
