# E2B's own clients, for `make check-e2b`. npm's later releases need Node 22.
E2B_SDK_NPM := e2b@2.52.0
E2B_SDK_PYPI := e2b==2.52.1
E2B_AGENTS_PYPI := 'openai-agents[e2b]==0.30.0'
SEALCELL_E2B_SDKS ?= $(BUILD)/e2b-sdks

.PHONY: e2b-sdks
e2b-sdks: $(SEALCELL_E2B_SDKS)/installed

$(BUILD)/e2b-sdks/installed: mk/e2b.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call install_from_npm,$(@D),$(E2B_SDK_NPM))
	$(call install_from_pypi,$(@D)/python,$(E2B_SDK_PYPI))
	$(call install_from_pypi,$(@D)/agents,$(E2B_AGENTS_PYPI))
	@touch $@
