# What the tests of cells and of the log need besides the program.

MCP_SDK := @modelcontextprotocol/sdk@1.32.2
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
	@mkdir -p $(@D)
	npm install --prefix $(@D) --save-exact --no-package-lock --ignore-scripts --no-audit \
		--no-fund --loglevel=error $(MCP_SDK)
	@touch $@
