# The targets that set a machine up first. Each builds in a second make, which sees what was
# installed.

# Debian's Python packages belong to this one, whatever `python3` on PATH may be.
PYTHON := /usr/bin/python3
PARALLEL_MAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

ifneq ($(filter all install,$(or $(MAKECMDGOALS),all)),)
MISSING_PACKAGES := $(shell PKG_CONFIG='$(PKG_CONFIG)' scripts/packages.sh missing build)
ifneq ($(MISSING_PACKAGES),)
$(error Packages are missing. On Debian or Ubuntu: sudo apt-get install $(MISSING_PACKAGES))
endif
endif

.PHONY: demo
demo:
	@scripts/packages.sh install build
	@echo "Building $(BUILD)/sealcell"
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent all
	@scripts/demo.sh $(BUILD)/sealcell

# Many tests wait for a task, so there are two workers to a processor.
TEST_JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? 2 * n : 16)))
RUN_TESTS = SEALCELL_TEST_BUILD=$(BUILD) $(PYTHON) scripts/run_tests.py

# $(call tests_of,SUITE,FOLDERS): with SAMPLE=1, the suite's lines of tests/sample.txt; otherwise,
# or if it has none, the folders.
tests_of = $(or $(if $(SAMPLE),$(shell awk '$$1 == "$1" { print "\047" $$2 "\047" }' tests/sample.txt)),$2)

# $(call prepare,PURPOSES,GOALS) installs packages of scripts/packages.txt, and builds.
prepare = scripts/packages.sh install build $1 && echo "Building for $@" && \
	$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent $2

# $(call install_from_npm,FOLDER,PACKAGES), and the same from PyPI. No package's own script runs.
install_from_npm = npm install --prefix $1 --save-exact --no-package-lock --ignore-scripts \
	--no-audit --no-fund --loglevel=error $2
install_from_pypi = PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --target $1 \
	--only-binary :all: --quiet --disable-pip-version-check $2

# $(call suite,NAME): pytest's arguments for one of the suites of tests/conftest.py.
suite = --pytest -n $(TEST_JOBS) --suite $1 $(call tests_of,$1,tests/e2e tests/conformance)

CHECKS := check check-sanitized check-slow check-clients check-programs check-agents \
	check-browser check-gvisor check-microvm check-released check-fuzz check-install check-cluster \
	check-distros check-hosts check-firecracker check-e2b check-witness check-newer-runsc
.PHONY: $(CHECKS) check-all

check:
	+@$(call prepare,test,all unit-programs cell-test-tools)
	@$(RUN_TESTS) --unit $(UNIT_PROGRAMS) $(call suite,quick)

check-sanitized:
	+@$(call prepare,test,sanitized-unit-programs)
	@$(RUN_TESTS) --unit $(UNIT_PROGRAMS:$(BUILD)/%=$(BUILD)/sanitized/%)

check-slow:
	+@$(call prepare,test,all cell-test-tools)
	@$(RUN_TESTS) $(call suite,slow)

check-clients:
	+@$(call prepare,test clients,all mcp-sdk uv-package ocsf-schema)
	@$(RUN_TESTS) $(call suite,clients)

check-programs:
	+@$(call prepare,test programs $(if $(SAMPLE),,sweep),all sweep-packages)
	@$(RUN_TESTS) --pytest -n $(TEST_JOBS) $(call tests_of,programs,tests/programs)

# An agent that is starting keeps a processor busy.
check-agents: TEST_JOBS = $(shell nproc)
check-agents:
	+@$(call prepare,test agents gvisor,all agent-packages)
	@$(RUN_TESTS) --pytest -n $(TEST_JOBS) $(call tests_of,agents,tests/agents)

check-e2b: export SEALCELL_TEST_BACKENDS ?= $(if $(SAMPLE),namespace,namespace,gvisor,microvm)
check-e2b: E2B_GUESTS = $(foreach name,gvisor microvm,$(findstring $(name),$(SEALCELL_TEST_BACKENDS)))
check-e2b:
	+@$(call prepare,test clients $(E2B_GUESTS),all e2b-sdks $(if $(filter microvm,$(E2B_GUESTS)),test-guest))
	@$(RUN_TESTS) --pytest -n $(TEST_JOBS) tests/e2b_sdks

check-browser:
	+@$(call prepare,test browser,all)
	@$(RUN_TESTS) $(call suite,browser)

check-gvisor:
	+@$(call prepare,test clients gvisor,all uv-package)
	@$(RUN_TESTS) $(call suite,gvisor)

# An emulated guest keeps a processor busy.
check-microvm: TEST_JOBS = $(shell nproc)
check-microvm:
	+@$(call prepare,test clients gvisor microvm,test-guest uv-package)
	@$(RUN_TESTS) $(call suite,microvm)

check-released:
	+@$(call prepare,test clients gvisor,all)
	@$(RUN_TESTS) --pytest tests/released

check-all:
	+@$(PYTHON) scripts/run_targets.py $(CHECKS)
