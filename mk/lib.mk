# libsealcell. It links only libc, and starts the program through the link lib/sealcell/sealcell.

SONAME := libsealcell.so.0
LIBRARY_FILE := libsealcell.so.$(VERSION)
LIBRARY_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter programs/libsealcell/%,$(SOURCES)))

all: $(BUILD)/lib/$(LIBRARY_FILE) $(BUILD)/include/sealcell.h $(BUILD)/sealcell.pc

$(LIBRARY_OBJECTS): ALL_CFLAGS += -fPIC

$(BUILD)/lib/$(LIBRARY_FILE): $(LIBRARY_OBJECTS) programs/libsealcell/sealcell.map
	@mkdir -p $(@D)/sealcell
	ln -sf ../../sealcell $(@D)/sealcell/sealcell
	ln -sf $(LIBRARY_FILE) $(@D)/$(SONAME)
	ln -sf $(SONAME) $(@D)/libsealcell.so
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -shared -o $@ $(LIBRARY_OBJECTS) \
		-Wl,-soname,$(SONAME),--version-script=programs/libsealcell/sealcell.map,-z,defs

$(BUILD)/include/sealcell.h: programs/libsealcell/sealcell.h
	install -D -m 644 $< $@

# With a run path, so that a client of the build tree runs without set-up.
$(BUILD)/sealcell.pc: scripts/pkg_config.sh GNUmakefile
	@mkdir -p $(@D)
	scripts/pkg_config.sh $(VERSION) $(call shell_word,$(abspath $(BUILD))/lib) \
		$(call shell_word,$(abspath $(BUILD))/include) '-Wl,-rpath,$${libdir}' >$@
