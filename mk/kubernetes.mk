# sealcell's own OCI image, and the tests in a real cluster: see docs/reference/kubernetes.md.

IMAGE_NAME ?= example.org/sealcell:$(VERSION)
IMAGE_PACKAGES ?=
IMAGE := $(BUILD)/sealcell-image.tar

$(BUILD)/obj/runtime/kubernetes/job.o: runtime/kubernetes/pod.json

.PHONY: image image-packages
image-packages:

# It changes only when the list does, so Debian's layer is made again only then.
$(BUILD)/image/packages.txt: packaging/image/packages.txt image-packages
	@mkdir -p $(@D)
	@{ cat $<; echo $(IMAGE_PACKAGES); } | cmp -s - $@ || { cat $<; echo $(IMAGE_PACKAGES); } >$@

$(BUILD)/image/debian.tar: $(BUILD)/image/packages.txt scripts/debian_root.sh
	scripts/debian_root.sh $< $@ --quiet --dpkgopt='path-exclude=/usr/share/man/*' \
		--customize-hook='rm -f "$$1/etc/hostname" "$$1/etc/resolv.conf"'

image:
	@scripts/packages.sh install build image
	@$(MAKE) $(PARALLEL_MAKE_FLAGS) --silent all $(BUILD)/image/debian.tar
	@rm -rf $(BUILD)/image/installed
	@$(MAKE) --silent install PREFIX=/usr DESTDIR=$(abspath $(BUILD))/image/installed >/dev/null
	@packaging/image/assemble.sh $(BUILD)/image/debian.tar $(BUILD)/image/installed \
		$(call shell_word,$(IMAGE_NAME)) $(IMAGE)

check-cluster: image
	@scripts/packages.sh install cluster
	@SEALCELL_TEST_BUILD=$(BUILD) tests/cluster/run.py --image $(IMAGE) -- \
		$(PYTHON) scripts/run_tests.py --pytest $(call tests_of,cluster,tests/cluster tests/kubernetes)
