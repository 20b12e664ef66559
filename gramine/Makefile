# Builds enclaves in the current folder: make -f PATH/TO/gramine/Makefile. See docs/how-to/enclaves.md.

# The environment in which pubsub-sgx is installed, and the PyPy for matchers.
PYTHON ?= python3
PYPY ?= pypy3
# The broker's folder, from `pubsub-sgx init`. It stays on your own machine.
DIR ?= .pubsub-sgx
# A pipeline's folder: pipeline.toml, and a config.toml with `url`, `ca` and `cert` and their files.
WORKER ?= worker
KEY_CA ?= key-server-ca.pem
SIZE ?= 4G
LISTEN ?= 0.0.0.0:9443

TEMPLATE := $(dir $(lastword $(MAKEFILE_LIST)))pubsub-sgx.manifest.template
ROLES := proxy matcher

real = $(shell $(1) -I -c 'import os, sys; print(os.path.realpath(sys.executable))')
package = $(shell $(PYTHON) -I -c 'import $(1); print($(1).__path__[0])')
render = env -u PYTHONPATH gramine-manifest -Drole=$(1) -Dinterpreter=$(call real,$(2)) -Dcode=$(3) \
	-Dkey_ca=$(KEY_CA) -Dsize=$(SIZE) -Dlisten=$(LISTEN) $(TEMPLATE) $@

.PHONY: enclaves vaults proxy.manifest matcher.manifest pipeline.manifest
.DELETE_ON_ERROR:
.PRECIOUS: %.key

enclaves: $(ROLES:=.manifest.sgx)

vaults: $(ROLES:=-vault)

proxy.manifest pipeline.manifest: hosts
	$(call render,$(basename $@),$(PYTHON),$(shell $(PYTHON) -I -c \
		'import sys; print(*(p for p in sys.path if p and not p.startswith(sys.base_prefix + "/lib/") or "-packages" in p), sep=":")'))

# A matcher gets its three packages, and nothing else that is installed beside them.
matcher.manifest: hosts
	@$(PYPY) -I -c 'import sys; sys.version_info >= (3, 9) or sys.exit("PYPY must be for Python 3.9 or later")'
	rm -rf matcher-code && mkdir matcher-code
	cp -R $(foreach name,schemas policy matcher,$(call package,pubsub_$(name))) matcher-code
	find matcher-code -name __pycache__ -prune -exec rm -r {} +
	$(call render,matcher,$(PYPY),$(CURDIR)/matcher-code)

# The enclaves' /etc/hosts. It is measured, so add names to it before you build them.
hosts:
	printf '127.0.0.1 localhost\n::1 localhost\n' > $@

%.manifest.sgx: %.manifest
	gramine-sgx-sign --manifest $< --output $@

%.key:
	umask 077 && head -c 16 /dev/urandom > $@

# An encrypted file opens only under the path that it was made with, so these paths are relative.
# The log is in the proxy's vault too. It is left as it is, and the other files are replaced.
encrypt = set -e; for file in $$(cd $(1) && find $(2) -type f); do \
		mkdir -p $@/$$(dirname $$file); \
		gramine-sgx-pf-crypt encrypt -w $< -i $(1)/$$file -o $@/$$file; \
	done

.PHONY: proxy-vault matcher-vault pipeline-vault
proxy-vault: proxy.key
	mkdir -p $@ && find $@ -type f ! -path '$@/log.sqlite*' -delete
	$(call encrypt,$(DIR),* ! -path 'identities/*' ! -path 'indexes/*' ! -path 'log.sqlite*' ! -name link-ca.pem ! -name link-matcher.pem)

matcher-vault: matcher.key
	$(call encrypt,$(DIR),keys/link-trust.pem keys/link-matcher.pem)

pipeline-vault: pipeline.key
	$(call encrypt,$(WORKER),*)
