# Installing and packaging; docs/reference/install.md describes the variables.

PREFIX ?= $(or $(prefix),/usr/local)
BINDIR ?= $(or $(bindir),$(PREFIX)/bin)
LIBDIR ?= $(or $(libdir),$(PREFIX)/lib)
INCLUDEDIR ?= $(or $(includedir),$(PREFIX)/include)
DATADIR ?= $(or $(datadir),$(PREFIX)/share)
MANDIR ?= $(or $(mandir),$(DATADIR)/man)
DOCDIR ?= $(or $(docdir),$(DATADIR)/doc/sealcell)
BASHCOMPDIR ?= $(DATADIR)/bash-completion/completions
ZSHCOMPDIR ?= $(DATADIR)/zsh/site-functions
VIMDIR ?= $(DATADIR)/vim/vimfiles
UNITDIR ?= $(PREFIX)/lib/systemd/system
APPARMORDIR ?= /etc/apparmor.d

# sealcell(1) is made from this program's --help. A cross build names a native one.
HELP_PROGRAM ?= $(BUILD)/sealcell

# Any makefile may add built programs, $(BUILD)/libexec/sealcell-NAME, to HELPERS.
.SECONDEXPANSION:
all: $$(HELPERS)

shell_word = '$(subst ','\'',$1)'
INSTALL_SETTINGS = $(foreach name,VERSION BUILD HELPERS HELP_PROGRAM DESTDIR BINDIR DATADIR MANDIR \
	DOCDIR BASHCOMPDIR ZSHCOMPDIR VIMDIR APPARMORDIR LIBDIR INCLUDEDIR UNITDIR SONAME \
	LIBRARY_FILE,$(name)=$(call shell_word,$($(name))))
TARBALL := $(BUILD)/sealcell-$(VERSION).tar.gz

.PHONY: install uninstall dist deb check-install
install: all
install uninstall:
	@$(INSTALL_SETTINGS) scripts/install.sh $@

dist:
	@scripts/dist.sh $(TARBALL)

deb: dist
	@scripts/packages.sh install build deb
	@scripts/deb.sh $(TARBALL) $(VERSION)

check-install:
	+@$(call prepare,test agents clients deb check-deb,$(AGENTS_FOLDER)/claude/installed e2b-sdks)
	@$(RUN_TESTS) --pytest $(call tests_of,install,tests/install)
