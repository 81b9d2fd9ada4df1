# The coding agents that tests/agents runs. Each is installed globally, in a prefix of its own.

AGENTS_FOLDER := $(BUILD)/agents
AGENTS_SAMPLE := claude
AGENTS_ALL := $(AGENTS_SAMPLE) codex gemini

claude.package := @anthropic-ai/claude-code@2.1.358
codex.package := @openai/codex@0.177.4
gemini.package := @google/gemini-cli@0.72.0

# No script of a package is run, since it would have the network. This does what Claude Code's would.
claude.finish := cd lib/node_modules/@anthropic-ai/claude-code && \
	ln -f node_modules/@anthropic-ai/claude-code-linux-*/claude bin/claude.exe

.PHONY: agent-packages
agent-packages: $(patsubst %,$(AGENTS_FOLDER)/%/installed,$(if $(SAMPLE),$(AGENTS_SAMPLE),$(AGENTS_ALL)))

$(AGENTS_FOLDER)/%/installed: mk/agents.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	npm install --global --prefix $(@D) --ignore-scripts --prefer-offline --no-audit --no-fund \
		--loglevel=error $($*.package)
	@cd $(@D) && $(or $($*.finish),true)
	@chmod -R a+rX $(@D) && touch $@
