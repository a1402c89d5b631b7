# Read by "make packages", from the top of the repository.
name: lund
version: ${LUND_VERSION}
version_schema: none
release: 1
arch: ${LUND_ARCH}
platform: linux
section: admin
priority: optional
maintainer: ${LUND_MAINTAINER}
license: LicenseRef-not-chosen
changelog: build/changelog.yml
description: |
  iSCSI volume manager with a D-Bus API
  lund attaches and mounts multipath iSCSI volumes by name, regains lost paths,
  brings volumes back after a reboot, and detaches them without leaving anything
  behind. It drives open-iscsi and multipathd. lunctl is its command line, and
  lund/iscsi its FlexVolume driver for Kubernetes.
umask: 0o022
overrides:
  deb:
    depends: [open-iscsi, multipath-tools, dmsetup, default-dbus-system-bus | dbus-system-bus | dbus, systemd, udev, kmod, procps, e2fsprogs]
    recommends: [xfsprogs, cryptsetup-bin]
    suggests: [polkitd, lvm2, btrfs-progs]
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
  rpm:
    # Of each pair, the first is Red Hat's name and the second SUSE's.
    depends:
      - (iscsi-initiator-utils or open-iscsi)
      - (device-mapper-multipath or multipath-tools)
      - (dbus or dbus-1)
      - (systemd-udev or udev)
      - device-mapper
      - systemd
      - kmod
      - util-linux
      - e2fsprogs
    recommends: [xfsprogs, cryptsetup]
    suggests: [polkit, lvm2, btrfs-progs]
    scripts:
      postinstall: packaging/rpm/post
      preremove: packaging/rpm/preun
      postremove: packaging/rpm/postun
rpm:
  summary: Manager of iSCSI volumes with a D-Bus API
  group: System Environment/Daemons
  buildhost: lund.invalid
  requires:
    post: [systemd, coreutils]
# This comes last, since documents.sh adds to it.
contents:
  - src: ${LUND_BUILD}/lund
    expand: true
    dst: /usr/sbin/lund
    file_info: {mode: 0o755}
  - src: ${LUND_BUILD}/lunctl
    expand: true
    dst: /usr/bin/lunctl
    file_info: {mode: 0o755}
  # package-helper links it into kubelet's directory, and says why.
  - src: ${LUND_BUILD}/lund-flexvolume
    expand: true
    dst: /usr/libexec/lund/lund-flexvolume
    file_info: {mode: 0o755}
  - src: packaging/systemd/lund.service
    dst: /usr/lib/systemd/system/lund.service
    file_info: &data {mode: 0o644}
  - src: packaging/systemd/lund-volume@.service
    dst: /usr/lib/systemd/system/lund-volume@.service
    file_info: *data
  - src: packaging/systemd/lund-guard.service
    dst: /usr/lib/systemd/system/lund-guard.service
    file_info: *data
  - src: packaging/systemd/lund-trim.service
    dst: /usr/lib/systemd/system/lund-trim.service
    file_info: *data
  - src: packaging/systemd/lund-trim.timer
    dst: /usr/lib/systemd/system/lund-trim.timer
    file_info: *data
  - src: packaging/systemd/multipathd-lund.conf
    dst: /usr/lib/systemd/system/multipathd.service.d/lund.conf
    file_info: *data
  - src: packaging/systemd/dev-lund.conf
    dst: /usr/lib/systemd/system/dev-lund-.device.d/10-lund.conf
    file_info: *data
  - src: packaging/systemd/lund-generator
    dst: /usr/lib/systemd/system-generators/lund-generator
    file_info: {mode: 0o755}
  - src: packaging/dbus/org.lund.iscsi1.conf
    dst: /usr/share/dbus-1/system.d/org.lund.iscsi1.conf
    file_info: *data
  - src: packaging/dbus/org.lund.iscsi1.service
    dst: /usr/share/dbus-1/system-services/org.lund.iscsi1.service
    file_info: *data
  - src: dbus/api/org.lund.iscsi1.xml
    dst: /usr/share/dbus-1/interfaces/org.lund.iscsi1.xml
    file_info: *data
  - src: packaging/polkit/org.lund.iscsi1.policy
    dst: /usr/share/polkit-1/actions/org.lund.iscsi1.policy
    file_info: *data
  - src: packaging/udev/*.rules
    dst: /usr/lib/udev/rules.d/
    file_info: *data
  # Red Hat and SUSE number device-mapper's rules from 10 to 13, and Debian from 55 to 60.
  - src: 57-lund.rules
    dst: /usr/lib/udev/rules.d/12-lund.rules
    type: symlink
  - src: packaging/udev/lund-*
    dst: /usr/lib/udev/
    file_info: {mode: 0o755}
  - src: packaging/package-helper
    dst: /usr/libexec/lund/package-helper
    file_info: {mode: 0o755}
  - src: packaging/lund.toml
    dst: /etc/lund/lund.toml
    type: config|noreplace
    file_info: *data
  # Declared volumes may hold secrets.
  - dst: /etc/lund/volumes.d
    type: dir
    file_info: {mode: 0o700}
  - {src: "contrib/monitoring/alerts.yml", dst: /usr/share/lund/alerts.yml, file_info: *data}
  - {src: "contrib/ansible/volumes.yml", dst: /usr/share/lund/volumes.yml, file_info: *data}
  - {src: "${LUND_BUILD}/lunctl.bash", dst: /usr/share/bash-completion/completions/lunctl, expand: true, file_info: *data}
  - {src: "${LUND_BUILD}/lunctl.fish", dst: /usr/share/fish/vendor_completions.d/lunctl.fish, expand: true, file_info: *data}
  - {src: "${LUND_BUILD}/lunctl.zsh", dst: /usr/share/zsh/vendor-completions/_lunctl, packager: deb, expand: true, file_info: *data}
  - {src: "${LUND_BUILD}/lunctl.zsh", dst: /usr/share/zsh/site-functions/_lunctl, packager: rpm, expand: true, file_info: *data}
  - {src: "packaging/copyright", dst: /usr/share/doc/lund/copyright, packager: deb, file_info: *data}
  - {src: "${LUND_BUILD}/lund.notices", dst: /usr/share/doc/lund/NOTICES, packager: deb, expand: true, file_info: *data}
  - {src: "packaging/copyright", dst: /usr/share/licenses/lund/copyright, type: license, file_info: *data}
  - {src: "${LUND_BUILD}/lund.notices", dst: /usr/share/licenses/lund/NOTICES, type: license, expand: true, file_info: *data}
  - {src: "packaging/lint/lund.lintian", dst: /usr/share/lintian/overrides/lund, packager: deb, file_info: *data}
  - {src: "packaging/rpm/80-lund.preset", dst: /usr/lib/systemd/system-preset/80-lund.preset, packager: rpm, file_info: *data}
  # RPM removes only the directories that a package names.
  - {dst: /etc/lund, type: dir, packager: rpm}
  - {dst: /usr/lib/systemd/system/multipathd.service.d, type: dir, packager: rpm}
  - {dst: /usr/lib/systemd/system/dev-lund-.device.d, type: dir, packager: rpm}
  - {dst: /usr/libexec/lund, type: dir, packager: rpm}
  - {dst: /usr/share/lund, type: dir, packager: rpm}
  - {dst: /usr/share/doc/lund, type: dir, packager: rpm}
  - {dst: /usr/share/licenses/lund, type: dir, packager: rpm}
