# Included by the top Makefile, which defines $(NFPM) and its rule.

VERSION ?= $(shell packaging/version.sh)
# Both families insist on an address. Whoever publishes packages gives their own.
MAINTAINER ?= The lund project <maintainers@lund.invalid>
PREFIX ?= /usr/local

# ARCH=arm64 builds for another machine, into a directory of that name, so that dist/lund_*.deb stays one file.
FOREIGN = $(if $(ARCH),$(if $(filter $(ARCH),$(shell go env GOHOSTARCH)),,/$(ARCH)))
BUILD ?= build$(FOREIGN)
DIST ?= dist$(FOREIGN)
export SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)

# The bus reads policies from two places only, whatever the prefix.
DBUS_POLICY_DIR ?= $(if $(filter /usr,$(PREFIX)),/usr/share,/etc)/dbus-1/system.d
# polkit 122 reads /usr/share/polkit-1/actions only. Where it finds no actions, only root may change volumes.
POLKIT_ACTION_DIR ?= $(PREFIX)/share/polkit-1/actions
# udev looks for a rule's program in one place only, whatever the prefix.
UDEV_DIR ?= /usr/lib/udev
UNIT_DIR ?= $(PREFIX)/lib/systemd/system
# kubelet's --volume-plugin-dir, whatever the prefix. kubelet watches it, and ignores only dot-files.
FLEXVOLUME_DIR ?= /usr/libexec/kubernetes/kubelet-plugins/volume/exec

# client-go takes minutes to compile, so every command has the same flags, and shares that work.
GO_ENV := CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
IN_KUBERNETES := cd contrib/kubernetes && $(GO_ENV)
FOR_TARGET = GOOS=linux GOARCH=$(ARCH)
COMPILE = $(FOR_TARGET) go build -ldflags '-s -X main.version=$(VERSION)' -o '$(abspath $(BUILD))/'

# $(call pack,NAME,DESCRIPTION)
define pack
	mkdir -p '$(DIST)' build
	rm -f '$(DIST)'/$(1)_*.deb '$(DIST)'/$(1)-[0-9]*.rpm
	packaging/changelog.sh '$(VERSION)' '$(MAINTAINER)' >build/changelog.yml
	for family in deb rpm; do \
		LUND_VERSION='$(VERSION)' LUND_ARCH="$$($(FOR_TARGET) go env GOARCH)" LUND_BUILD='$(BUILD)' LUND_MAINTAINER='$(MAINTAINER)' \
			$(NFPM) package --packager $$family --target '$(DIST)/' --config $(2) || exit; \
	done
endef

.PHONY: build release packages package-lund package-kubernetes install

# The README is installed beside the other pages, so its links lose their directory.
build:
	$(GO_ENV) $(COMPILE) ./cmd/lund ./cmd/lunctl ./cmd/lund-flexvolume
	$(GO_ENV) GOOS= GOARCH= go build -tags manual -o '$(BUILD)/generate' ./cmd/lunctl
	rm -rf '$(BUILD)/man' && mkdir '$(BUILD)/man'
	'$(BUILD)/generate' manual '$(BUILD)/man'
	cp packaging/man/* '$(BUILD)/man' && gzip -9n '$(BUILD)'/man/*
	sed 's,](docs/,](,g' README.md >'$(BUILD)/README.md'
	for shell in bash zsh fish; do '$(BUILD)/generate' completion $$shell >'$(BUILD)/lunctl.'$$shell || exit; done
	$(GO_ENV) $(FOR_TARGET) packaging/notices.sh ./cmd/... >'$(BUILD)/lund.notices'

release:
	$(MAKE) packages ARCH=amd64
	$(MAKE) packages ARCH=arm64

packages: package-lund package-kubernetes

package-lund: build $(NFPM)
	{ cat packaging/nfpm.yaml && packaging/documents.sh '$(BUILD)'; } >'$(BUILD)/nfpm.yaml'
	$(call pack,lund,'$(BUILD)/nfpm.yaml')

package-kubernetes: $(NFPM)
	$(IN_KUBERNETES) $(COMPILE) ./cmd/...
	$(IN_KUBERNETES) $(FOR_TARGET) ../../packaging/notices.sh ./cmd/... >'$(abspath $(BUILD))/lund-kubernetes.notices'
	$(call pack,lund-kubernetes,contrib/kubernetes/packaging/nfpm.yaml)

SHARE = $(DESTDIR)$(PREFIX)/share

# After "make", "sudo make install" needs no Go in root's PATH.
install: $(if $(shell command -v go),build)
	install -D -m 755 '$(BUILD)/lund' '$(DESTDIR)$(PREFIX)/sbin/lund'
	install -D -m 755 '$(BUILD)/lunctl' '$(DESTDIR)$(PREFIX)/bin/lunctl'
	install -D -m 755 '$(BUILD)/lund-flexvolume' '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/.iscsi'
	mv -f '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/.iscsi' '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/iscsi'
	install -D -m 644 -t '$(DESTDIR)$(UNIT_DIR)' packaging/systemd/*.service packaging/systemd/*.timer
	install -D -m 644 packaging/systemd/multipathd-lund.conf '$(DESTDIR)$(UNIT_DIR)/multipathd.service.d/lund.conf'
	install -D -m 644 packaging/systemd/dev-lund.conf '$(DESTDIR)$(UNIT_DIR)/dev-lund-.device.d/10-lund.conf'
	install -D -m 755 -t '$(DESTDIR)$(UNIT_DIR)-generators' packaging/systemd/lund-generator
	sed -i -E 's,^(ExecStart|ExecReload)=/usr/,\1=$(PREFIX)/,' $(foreach unit,$(notdir $(wildcard packaging/systemd/*.service)),'$(DESTDIR)$(UNIT_DIR)/$(unit)')
	install -D -m 644 -t '$(DESTDIR)$(UDEV_DIR)/rules.d' packaging/udev/*.rules
	install -D -m 755 -t '$(DESTDIR)$(UDEV_DIR)' packaging/udev/lund-*
	install -D -m 644 -t '$(DESTDIR)$(DBUS_POLICY_DIR)' packaging/dbus/org.lund.iscsi1.conf
	install -D -m 644 -t '$(SHARE)/dbus-1/system-services' packaging/dbus/org.lund.iscsi1.service
	install -D -m 644 -t '$(SHARE)/dbus-1/interfaces' dbus/api/org.lund.iscsi1.xml
	install -D -m 644 -t '$(DESTDIR)$(POLKIT_ACTION_DIR)' packaging/polkit/org.lund.iscsi1.policy
	install -D -m 644 -t '$(SHARE)/doc/lund' '$(BUILD)/README.md' docs/*.md
	install -D -m 644 '$(BUILD)/lund.notices' '$(SHARE)/doc/lund/NOTICES'
	install -D -m 644 -t '$(SHARE)/lund' contrib/monitoring/alerts.yml
	for section in 1 5 8; do install -D -m 644 -t '$(SHARE)/man/man'$$section '$(BUILD)'/man/*.$$section.gz || exit; done
	install -D -m 644 '$(BUILD)/lunctl.bash' '$(SHARE)/bash-completion/completions/lunctl'
	install -D -m 644 '$(BUILD)/lunctl.zsh' '$(SHARE)/zsh/site-functions/_lunctl'
	install -D -m 644 -t '$(SHARE)/fish/vendor_completions.d' '$(BUILD)/lunctl.fish'
	test -e '$(DESTDIR)/etc/lund/lund.toml' || install -D -m 644 packaging/lund.toml '$(DESTDIR)/etc/lund/lund.toml'
	test -d '$(DESTDIR)/etc/lund/volumes.d' || install -d -m 700 '$(DESTDIR)/etc/lund/volumes.d'
