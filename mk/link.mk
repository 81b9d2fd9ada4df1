# Links each program of mk/programs.mk from its own folders and those that its row allows.

COMMON_LIBRARIES := sqlite3 libsodium libseccomp jansson nettle unistring
# libunistring has no pkg-config file.
pkg_config_libs = $(if $1,$(shell $(PKG_CONFIG) --libs $1))
library_flags = $(call pkg_config_libs,$(filter-out unistring,$1)) $(addprefix -l,$(filter unistring,$1))

# Each takes the names of libraries. SQLite refers to dlopen, for extensions that we never load.
link_shared = -pie $(call library_flags,$1) -lm
link_mostly_static = -pie -Wl,-Bstatic $(call library_flags,$1) -Wl,-Bdynamic -lm
link_static = -static-pie $(call library_flags,$1) -lm -Wl,--wrap=dlopen,--defsym=__wrap_dlopen=abort
link_main = $(link_$(LINK))
link_host = $(link_$(if $(filter shared,$(LINK)),shared,mostly_static))
link_jailed = $(link_main)
link_alone = $(link_static)
# The folder is AGENT_LIBRARY_DIR, of backends/guest/agent_libraries.h.
GUEST_LOADER := -Wl,--dynamic-linker=/proc/ld.so,-rpath,/proc,--disable-new-dtags
link_guest = $(link_$(LINK)) $(if $(filter shared,$(LINK)),$(GUEST_LOADER))
LIBS = $(call link_host,$(COMMON_LIBRARIES))

# Loading libraries at run time costs over a millisecond a task, so they are linked statically where
# they can be. A build folder keeps its choice, so `make install` does not undo it.
can_link = $(shell out=$$(mktemp) && echo 'int main(void) { return 0; }' | \
	$(CC) $(CFLAGS) $(LDFLAGS) -w -fPIE -o $$out -xc - $1 2>/dev/null && echo yes; rm -f $$out)
choose_link = $(if $(call can_link,$(call link_static,$(COMMON_LIBRARIES))),static,$(strip \
	$(info Some of $(COMMON_LIBRARIES) have no static library here; using LINK=shared) shared))
LAST_LINK := $(file <$(BUILD)/link/mode)
ifeq ($(origin LINK),undefined)
LINK = $(eval LINK := $(or $(LAST_LINK),$(choose_link)))$(LINK)
else ifeq ($(filter static shared,$(LINK)),)
$(error LINK is '$(LINK)'; use static or shared)
else ifneq ($(LINK),$(LAST_LINK))
.PHONY: $(BUILD)/link/mode
endif

# The objects of these folders, without those of folders beneath them.
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1:=/*.c))) \
	$(if $(filter policy-lang,$1),$(GENERATED_OBJECTS))
dirs_beneath = $(sort $(patsubst %/,%,$(dir $(filter $(1:=/%),$(SOURCES)))))
LIBRARY_DIRS := $(call dirs_beneath,$(filter-out programs,$(LAYERS)))
program_path = $(BUILD)/$(if $(filter main,$($1.kind)),,libexec/sealcell-)$1

# An archive gives the linker only what is used. Tests of a program's parts link it too.
define program_rules
$(BUILD)/link/$1.a: mk/programs.mk \
	$(filter-out %/main.o,$(call objects_of,$(call dirs_beneath,programs/$1) $($1.links)))
$(call program_path,$1): $(BUILD)/obj/programs/$1/main.o $(BUILD)/link/$1.a
$(call program_path,$1): PROGRAM := $1
endef
$(foreach name,$(PROGRAMS),$(eval $(call program_rules,$(name))))

HELPERS := $(foreach name,$(filter-out sealcell,$(PROGRAMS)),$(call program_path,$(name)))

# The programs must agree on LINK, so a change links them all again.
$(BUILD)/link/mode:
	@mkdir -p $(@D) && echo $(LINK) >$@

# The linker's small writes leave the file cached page by page. A copy, like an installed program,
# is cached in large pieces, and starts half a millisecond sooner.
$(BUILD)/sealcell $(HELPERS): $(BUILD)/link/mode
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@.linked $(filter %.o,$^) $(filter %.a,$^) \
		$(call library_flags,$($(PROGRAM).loads)) $(call link_$($(PROGRAM).kind),$($(PROGRAM).libs))
	@install $@.linked $@ && rm $@.linked

# Every library folder, for tests.
$(BUILD)/core.a: $(call objects_of,$(LIBRARY_DIRS))

$(BUILD)/core.a $(PROGRAMS:%=$(BUILD)/link/%.a):
	@mkdir -p $(@D) && rm -f $@
	$(AR) qcs --thin $@ $(filter %.o,$^)

# For tests/e2e/test_layers.py.
.PHONY: print-links
print-links:
	@$(foreach name,$(PROGRAMS),echo $(name) $($(name).links);)
