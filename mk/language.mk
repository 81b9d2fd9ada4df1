# The policy language's generated scanner and parser, and the profiles that the binary embeds.

BISON ?= bison
FLEX ?= flex
LANGUAGE := $(BUILD)/gen/policy-lang

GENERATED_HEADERS += $(LANGUAGE)/grammar.h

$(BUILD)/gen/%.c $(BUILD)/gen/%.h: %.y
	@mkdir -p $(@D)
	$(BISON) -Wall -Werror=conflicts-sr -Werror=conflicts-rr -d -o $(BUILD)/gen/$*.c $<

$(BUILD)/gen/%.c: %.l
	@mkdir -p $(@D)
	$(FLEX) -o $@ $<

# Flex's own code mixes signed and unsigned sizes.
$(BUILD)/obj/gen/%.o: $(BUILD)/gen/%.c | $(LANGUAGE)/grammar.h
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -Wno-conversion -Wno-sign-conversion -Wno-sign-compare \
		-Wno-unused-function -Wno-unused-parameter -MMD -MP -c -o $@ $<

$(BUILD)/obj/policy-lang/profiles.o: $(wildcard policy-lang/*/*.policy)
