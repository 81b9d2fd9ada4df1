# What the tests of cells and of the log need besides the program.

# The official clients: both lines of TypeScript's, and Python's.
MCP_SDK_NPM := @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/client@2.6.0
MCP_SDK_PYPI := mcp==2.4.1
MCP_SDK_FOLDER := $(BUILD)/mcp-sdk

.PHONY: cell-test-tools mcp-sdk
cell-test-tools: $(BUILD)/cell-supervisor $(BUILD)/bad-disk-sealcell
mcp-sdk: $(MCP_SDK_FOLDER)/installed

# It lies beside sealcell, so that it finds the same helpers.
$(BUILD)/cell-supervisor: $(BUILD)/obj/tests/e2e/service/cell_supervisor.o $(BUILD)/core.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/bad-disk-sealcell: $(BUILD)/obj/tests/support/bad_disk.o \
		$(BUILD)/obj/programs/sealcell/main.o $(BUILD)/link/sealcell.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(call link_main,$(sealcell.libs))

$(MCP_SDK_FOLDER)/installed: mk/cells.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call install_from_npm,$(@D),$(MCP_SDK_NPM))
	$(call install_from_pypi,$(@D)/python,$(MCP_SDK_PYPI))
	@touch $@
