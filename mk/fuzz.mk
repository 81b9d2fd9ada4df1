# Each tests/fuzz/fuzz_NAME.c is one libFuzzer program.

FUZZ_CC ?= clang
FUZZ_SOURCES := $(sort $(wildcard tests/fuzz/fuzz_*.c))
FUZZ ?= $(FUZZ_SOURCES:tests/fuzz/fuzz_%.c=%)
FUZZ_SECONDS ?= 600
# clang 14 takes a variable that is there only for its cleanup as unused.
FUZZ_CFLAGS = $(SANITIZE) -gline-tables-only -fsanitize=fuzzer-no-link -Wno-unused-variable
FOR_EACH_FUZZER = printf '%s\n' $(FUZZ) | \
	xargs -P $(shell nproc) -I NAME tests/fuzz/run.sh $(BUILD)/fuzz/fuzz_NAME

.PHONY: fuzz check-fuzz fuzz-programs sanitized-fuzz-programs
fuzz: sanitized-fuzz-programs
	@$(FOR_EACH_FUZZER) -max_total_time=$(FUZZ_SECONDS)

check-fuzz: sanitized-fuzz-programs
	@export FRESH=1; $(FOR_EACH_FUZZER) -seed=1 -runs=10000

sanitized-fuzz-programs:
	@scripts/packages.sh install build fuzz
	@echo "Building the fuzzers"
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent BUILD=$(BUILD)/fuzz CC='$(FUZZ_CC)' HARDENING=-fPIE \
		CFLAGS='$(FUZZ_CFLAGS)' LINK=shared fuzz-programs

fuzz-programs: $(FUZZ:%=$(BUILD)/fuzz_%)

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(BUILD)/obj/tests/fuzz/fuzz.o $(BUILD)/core.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -fsanitize=fuzzer -o $@ $(filter %.o,$^) \
		$(filter $(BUILD)/link/%,$^) $(BUILD)/core.a $(FUZZ_LIBS) $(LIBS)

fuzz_objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addprefix $1/,$(2:=.c))))

$(BUILD)/fuzz_audit: $(call fuzz_objects,tests/fuzz,sample_log)
$(BUILD)/fuzz_audit: FUZZ_LIBS = -Wl,--wrap=clock_timestamp,--wrap=randombytes_buf
$(BUILD)/fuzz_cell: FUZZ_LIBS = $(addprefix -Xlinker --wrap=,task_run task_free compile_request \
	compiled_leave spawn_find_helper journal_commit_begin journal_commit_end)
$(BUILD)/fuzz_connect: $(call fuzz_objects,programs/frontend/e2b,connect_message process_request)
$(BUILD)/fuzz_dns: $(BUILD)/link/proxy.a
$(BUILD)/fuzz_dns: FUZZ_LIBS = -lresolv
$(BUILD)/fuzz_guest: $(call fuzz_objects,tests/fuzz,fuse_server confine)
$(BUILD)/fuzz_http: $(call fuzz_objects,tests/fuzz,frontend port) $(call fuzz_objects,programs/frontend,* e2b/* metrics/*) \
	$(BUILD)/link/proxy.a
$(BUILD)/fuzz_http: FUZZ_LIBS = $(shell $(PKG_CONFIG) --libs $(frontend.loads)) \
	-Wl,--wrap=cells_find_open,--wrap=cell_call_start,--wrap=cell_call_hang_up
$(BUILD)/fuzz_http2: $(BUILD)/link/proxy.a
$(BUILD)/fuzz_http2: FUZZ_LIBS = $(shell $(PKG_CONFIG) --libs $(proxy.loads))
$(BUILD)/fuzz_multipart: $(call fuzz_objects,programs/frontend/e2b,multipart upload_body)
$(BUILD)/fuzz_multipart: FUZZ_LIBS = $(shell $(PKG_CONFIG) --libs zlib)
$(BUILD)/fuzz_policy: FUZZ_LIBS = -Wl,--wrap=open
$(BUILD)/fuzz_reply: $(call fuzz_objects,tests/fuzz,reply_driver reply_encoder) $(BUILD)/link/proxy.a
$(BUILD)/fuzz_reply: FUZZ_LIBS = $(REPLY_TEST_LIBS)
$(BUILD)/fuzz_sync: $(call fuzz_objects,tests/fuzz,confine)
$(BUILD)/fuzz_tape: $(BUILD)/link/proxy.a
$(BUILD)/fuzz_tls: $(BUILD)/link/proxy.a
$(BUILD)/fuzz_tls: FUZZ_LIBS = $(shell $(PKG_CONFIG) --libs openssl)
$(BUILD)/fuzz_unpack: $(call fuzz_objects,tests/fuzz,packing confine) $(BUILD)/link/unpack.a
$(BUILD)/fuzz_unpack: FUZZ_LIBS = -Wl,--wrap=progress_show $(shell $(PKG_CONFIG) --libs libarchive zlib)

# libFuzzer brings its own main.
%/fuzz/obj/programs/frontend/main.o: ALL_CFLAGS += -Dmain=frontend_main -Wno-missing-prototypes
