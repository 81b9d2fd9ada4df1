# Builds and tests in roots of newer Debian releases, which tests/distros/enter.sh makes. The
# compiler, libraries, runsc, QEMU and guest are that release's, and the kernel is this machine's.
#
#   make check-distros DISTROS=trixie SAMPLE=1
#   make build-in-sid
#   make check-gvisor-in-trixie
#   tests/distros/enter.sh sid bash

DISTROS := trixie sid
ENTER := tests/distros/enter.sh
# One of them tests what distributions without static libraries get.
sid.flags := LINK=shared

# `make check-NAME-in-DISTRO` is `make check-NAME` there, and `make build-in-DISTRO` only builds.
make_in = $(ENTER) $1 make --no-print-directory BUILD=$(BUILD)/$1 WERROR=1 $($1.flags)

.PHONY: distro-tools
distro-tools:
	@scripts/packages.sh install distros

build-in-%: distro-tools
	@$(ENTER) $* scripts/packages.sh install build test
	+@$(call make_in,$*) $(PARALLEL_MAKE_FLAGS) --silent --keep-going all unit-programs cell-test-tools

check-%-in-trixie: distro-tools
	+@$(call make_in,trixie) check-$*

check-%-in-sid: runsc-for-sid
	+@$(call make_in,sid) check-$*

# sid's own runsc panics when its first process forks, with or without sealcell.
.PHONY: runsc-for-sid
runsc-for-sid: distro-tools
	@$(ENTER) trixie scripts/packages.sh install gvisor
	@$(ENTER) trixie install -D /usr/bin/runsc $(BUILD)/sid/runsc
	@$(ENTER) sid install --compare $(BUILD)/sid/runsc /usr/local/bin

check-distros:
	+@$(PYTHON) scripts/run_targets.py $(foreach name,$(DISTROS), \
		build-in-$(name) check-gvisor-in-$(name) 'check-microvm-in-$(name) SAMPLE=1')

# The boundary and limit cases on Debian 13's runsc, which needs no root of that release.
TRIXIE_RUNSC := $(BUILD)/trixie-runsc
.PHONY: check-newer-runsc
check-newer-runsc:
	+@$(call prepare,test distros,all)
	@test -d $(TRIXIE_RUNSC) || scripts/debian_unpack.sh trixie runsc $(TRIXIE_RUNSC)
	@SEALCELL_RUNSC=$(abspath $(TRIXIE_RUNSC))/usr/bin/runsc $(RUN_TESTS) --pytest -n $(TEST_JOBS) \
		--suite gvisor $(addprefix tests/conformance/stop/test_stop_,files.py limits.py network.py privilege.py) \
		$(addprefix tests/e2e/backends/test_gvisor.py::test_,pids_holds_against_a_task_that_keeps_trying \
		this_release_differs_where_the_table_says the_terminal_requests_of_a_new_glibc_work) \
		tests/e2e/cells/test_execs.py::test_keys_signal_a_shells_foreground_job_and_are_plain_bytes_in_raw_mode

# The witness tests with a real witness too. Debian 13's release of it does not work.
TORCHWOOD := $(BUILD)/forky-torchwood
check-witness:
	+@$(call prepare,test distros,all)
	@test -d $(TORCHWOOD) || scripts/debian_unpack.sh forky torchwood $(TORCHWOOD)
	@SEALCELL_TEST_LITEWITNESS=$(abspath $(TORCHWOOD))/usr/bin/litewitness $(RUN_TESTS) --pytest \
		-n $(TEST_JOBS) tests/e2e/audit/test_witnesses.py
