# The acceptance suite in emulated Debian guests; `tests/hosts/run.py --help` describes them.

check-hosts:
	+@$(call prepare,hosts,all)
	@SEALCELL_TEST_BUILD=$(BUILD) tests/hosts/run.py $(addprefix --sample=,$(call tests_of,hosts)) check

check-firecracker:
	+@$(if $(SEALCELL_FIRECRACKER),$(call prepare,hosts microvm,all),$(MAKE) -s all)
	@SEALCELL_TEST_BUILD=$(BUILD) tests/hosts/run.py firecracker
