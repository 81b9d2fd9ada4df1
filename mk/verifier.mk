# The page that `sealcell audit verifier` prints. Its scripts share one scope, in this order.
#
# `make check-browser` repeats the quick tests of tests/e2e/audit with Chromium, in a network
# namespace with no route out. Each file that sealcell verifies with a given key must get the same
# verdict from the page, so a change to a format needs a change in audit/browser/ too. `make lint`
# checks the scripts' JSDoc types with `tsc --strict`.

VERIFIER_SCRIPTS := $(patsubst %,audit/browser/%.js, \
	$(addprefix format/,failure bytes json crypto files merkle keys record segment trust) \
	$(addprefix verify/,request tasks erasures witnessed chain log tenant_export receipt envelope) \
	$(addprefix page/,elements inputs plan verdict timeline main))
VERIFIER_PARTS := audit/browser/page.html audit/browser/style.css $(VERIFIER_SCRIPTS)

$(BUILD)/gen/verifier.html: scripts/assemble_verifier.sh mk/verifier.mk GNUmakefile $(VERIFIER_PARTS)
	@mkdir -p $(@D)
	$< $(VERSION) $(VERIFIER_PARTS) >$@

$(BUILD)/obj/programs/sealcell/audit/verifier.o: $(BUILD)/gen/verifier.html
$(BUILD)/obj/programs/sealcell/audit/verifier.o: ALL_CPPFLAGS += -Wa,-I$(BUILD)/gen
