# `make` builds build/sealcell and installs nothing. mk/ holds the other targets.

VERSION := 0.1.0
BUILD ?= build
PKG_CONFIG ?= pkg-config

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SUFFIXES:

LAYERS := base policy-lang compiler audit backends runtime programs

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wwrite-strings \
	-Wstrict-prototypes -Wmissing-prototypes -Wpointer-arith -Wimplicit-fallthrough \
	-Wno-missing-field-initializers -Werror=int-conversion $(if $(WERROR),-Werror)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection -ftrivial-auto-var-init=zero

CFLAGS ?= -O2 -g -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3
ALL_CPPFLAGS := -I. -I$(BUILD)/gen -D_GNU_SOURCE -DSEALCELL_VERSION='"$(VERSION)"' $(CPPFLAGS)
ALL_CFLAGS := -std=gnu11 $(WARNINGS) $(HARDENING) -ffunction-sections -fdata-sections $(CFLAGS)
ALL_LDFLAGS := -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections $(LDFLAGS)

SOURCES := $(sort $(shell find $(LAYERS) -name '*.c'))
GENERATED_HEADERS :=
GENERATED_OBJECTS := $(BUILD)/obj/gen/policy-lang/grammar.o $(BUILD)/obj/gen/policy-lang/scanner.o

# The others use the table of programs and the rules that link them.
include mk/programs.mk mk/link.mk
include $(filter-out mk/programs.mk mk/link.mk,$(sort $(wildcard mk/*.mk)))

.PHONY: all clean
all: $(BUILD)/sealcell

$(BUILD)/obj/%.o: %.c | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
