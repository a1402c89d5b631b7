# Included by the top Makefile, which defines $(NFPM) and its rule.

VERSION ?= $(shell packaging/version.sh)
PREFIX ?= /usr/local

# The bus reads policies from two places only, whatever the prefix.
DBUS_POLICY_DIR ?= $(if $(filter /usr,$(PREFIX)),/usr/share,/etc)/dbus-1/system.d
# polkit 122 reads /usr/share/polkit-1/actions only. Where it finds no actions, only root may change volumes.
POLKIT_ACTION_DIR ?= $(PREFIX)/share/polkit-1/actions
# udev looks for a rule's program in one place only, whatever the prefix.
UDEV_DIR ?= /usr/lib/udev
UNIT_DIR ?= $(PREFIX)/lib/systemd/system
# kubelet's --volume-plugin-dir, whatever the prefix. kubelet watches it, and ignores only dot-files.
FLEXVOLUME_DIR ?= /usr/libexec/kubernetes/kubelet-plugins/volume/exec

# client-go takes minutes to compile, so every command in its module has the same flags, and shares that work.
IN_KUBERNETES := cd contrib/kubernetes && CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
PACK = LUND_VERSION='$(VERSION)' LUND_ARCH="$$(go env GOARCH)" $(NFPM) package --packager deb --target dist/ --config

.PHONY: build packages package-lund package-kubernetes install

build:
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-X main.version=$(VERSION)' \
		-o build/ ./cmd/lund ./cmd/lunctl ./cmd/lund-flexvolume

packages: package-lund package-kubernetes

package-lund: build $(NFPM)
	mkdir -p dist
	rm -f dist/lund_*.deb
	$(PACK) packaging/nfpm.yaml

package-kubernetes: $(NFPM)
	$(IN_KUBERNETES) go build -ldflags '-s -X main.version=$(VERSION)' -o ../../build/ ./cmd/...
	mkdir -p dist
	rm -f dist/lund-kubernetes_*.deb
	$(PACK) contrib/kubernetes/packaging/nfpm.yaml

# After "make", "sudo make install" needs no Go in root's PATH.
install: $(if $(shell command -v go),build)
	install -D -m 755 build/lund '$(DESTDIR)$(PREFIX)/sbin/lund'
	install -D -m 755 build/lunctl '$(DESTDIR)$(PREFIX)/bin/lunctl'
	install -D -m 755 build/lund-flexvolume '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/.iscsi'
	mv -f '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/.iscsi' '$(DESTDIR)$(FLEXVOLUME_DIR)/lund~iscsi/iscsi'
	install -D -m 644 -t '$(DESTDIR)$(UNIT_DIR)' packaging/systemd/lund.service packaging/systemd/lund-volume@.service
	sed -i -e 's|^ExecStart=/usr/|ExecStart=$(PREFIX)/|' -e 's|=file:/usr/|=file:$(PREFIX)/|' \
		'$(DESTDIR)$(UNIT_DIR)/lund.service' '$(DESTDIR)$(UNIT_DIR)/lund-volume@.service'
	install -D -m 644 -t '$(DESTDIR)$(UDEV_DIR)/rules.d' packaging/udev/*.rules
	install -D -m 755 -t '$(DESTDIR)$(UDEV_DIR)' packaging/udev/lund-device
	install -D -m 644 -t '$(DESTDIR)$(DBUS_POLICY_DIR)' packaging/dbus/org.lund.iscsi1.conf
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/dbus-1/system-services' packaging/dbus/org.lund.iscsi1.service
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/dbus-1/interfaces' dbus/api/org.lund.iscsi1.xml
	install -D -m 644 -t '$(DESTDIR)$(POLKIT_ACTION_DIR)' packaging/polkit/org.lund.iscsi1.policy
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/doc/lund' docs/*.md
	test -e '$(DESTDIR)/etc/lund/lund.toml' || install -D -m 644 packaging/lund.toml '$(DESTDIR)/etc/lund/lund.toml'
	test -d '$(DESTDIR)/etc/lund/volumes.d' || install -d -m 700 '$(DESTDIR)/etc/lund/volumes.d'
