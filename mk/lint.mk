# `make lint`. Each C file leaves a stamp, so that only what changed is analysed again.

LINT_FOLDERS := $(wildcard $(LAYERS) examples scripts tests)
lint_files = $(sort $(shell find $(LINT_FOLDERS) -name '$1'))
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/lint/%.tidy,$(call lint_files,*.c))
UNTYPED_TESTS := agents e2b_sdks e2e conformance programs support install released kubernetes hosts/guest
TYPED_PYTHON = $(filter-out %/conftest.py $(UNTYPED_TESTS:%=tests/%/%),$(call lint_files,*.py)) \
	$(patsubst %,tests/support/%.py,audit_model host_kind installing serving)

.PHONY: lint lint-format lint-tidy lint-python lint-shell lint-go lint-node
lint:
	@scripts/packages.sh install build lint
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent --keep-going --output-sync \
		lint-format lint-python lint-shell lint-go lint-node lint-tidy
	@echo "lint: clean"

lint-format:
	clang-format --dry-run --Werror $(call lint_files,*.[ch])

lint-python:
	$(PYTHON) -m flake8 $(LINT_FOLDERS)
	$(PYTHON) -m mypy --no-error-summary $(TYPED_PYTHON)

lint-shell:
	shellcheck .ci/run $(call lint_files,*.sh) packaging/*/*.sh packaging/completion/*.bash

lint-go:
	! gofmt -d $(call lint_files,*.go) 2>&1 | grep .
	for file in $(call lint_files,*.go); do \
		GO111MODULE=off CGO_ENABLED=0 GOPATH=/usr/share/gocode GOCACHE=$(abspath $(BUILD))/go-cache \
		go vet $$file || exit; done

TYPESCRIPT := $(BUILD)/typescript/node_modules
$(TYPESCRIPT)/installed: mk/lint.mk
	@mkdir -p $(@D)
	npm install --prefix $(dir $(@D)) --no-package-lock --ignore-scripts --no-audit --no-fund \
		--loglevel=error typescript@5.6.3 @types/node@18.19.64
	@touch $@

lint-node: $(TYPESCRIPT)/installed
	$(TYPESCRIPT)/.bin/tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2022 \
		--module node16 --typeRoots $(TYPESCRIPT)/@types --types node $(call lint_files,*.mjs)
	$(TYPESCRIPT)/.bin/tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2023 \
		--lib es2023,dom,dom.iterable $(VERIFIER_SCRIPTS)

lint-tidy: $(TIDY_STAMPS)

.SECONDEXPANSION:
$(BUILD)/lint/examples/%.tidy $(BUILD)/lint/tests/library/%.tidy: ALL_CPPFLAGS += -Iprograms/libsealcell
$(BUILD)/lint/%.tidy: %.c .clang-tidy tests/.clang-tidy scripts/lint_model.h | $$(GENERATED_HEADERS)
	@mkdir -p $(@D)
	@$(CC) $(ALL_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	clang-tidy --quiet $< -- $(ALL_CPPFLAGS) -std=gnu11 -fno-caret-diagnostics \
		$(if $(filter base/error.c,$<),,-include scripts/lint_model.h)
	@touch $@

-include $(wildcard $(TIDY_STAMPS:=.d))
