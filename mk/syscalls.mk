# Cached seccomp programs are keyed by a digest of the code that built them.

GENERATED_HEADERS += $(BUILD)/gen/syscall_sources.h

$(BUILD)/gen/syscall_sources.h: $(sort $(wildcard compiler/seccomp/*.[ch]))
	@mkdir -p $(@D)
	digest=$$(cat $^ | sha256sum) && echo "#define SYSCALL_SOURCES_DIGEST \"$${digest%% *}\"" >$@
