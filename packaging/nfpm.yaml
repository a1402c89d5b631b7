# Read by "make packages", from the top of the repository.
name: lund
version: ${LUND_VERSION}
version_schema: none
arch: ${LUND_ARCH}
platform: linux
section: admin
priority: optional
maintainer: The lund project
description: |
  iSCSI volume manager with a D-Bus API
  lund attaches and mounts multipath iSCSI volumes by name, regains lost paths,
  brings volumes back after a reboot, and detaches them without leaving anything
  behind. It drives open-iscsi and multipathd. lunctl is its command line, and
  lund/iscsi its FlexVolume driver for Kubernetes.
depends:
  - open-iscsi
  - multipath-tools
  - dmsetup
  - default-dbus-system-bus | dbus-system-bus | dbus
  - systemd
  - udev
  - procps
  - e2fsprogs
  - util-linux
recommends:
  - xfsprogs
suggests:
  - polkitd
umask: 0o022
contents:
  - src: build/lund
    dst: /usr/sbin/lund
    file_info: {mode: 0o755}
  - src: build/lunctl
    dst: /usr/bin/lunctl
    file_info: {mode: 0o755}
  # postinst links it into kubelet's directory, and says why.
  - src: build/lund-flexvolume
    dst: /usr/libexec/lund/lund-flexvolume
    file_info: {mode: 0o755}
  - src: packaging/systemd/lund.service
    dst: /usr/lib/systemd/system/lund.service
    file_info: &data {mode: 0o644}
  - src: packaging/systemd/lund-volume@.service
    dst: /usr/lib/systemd/system/lund-volume@.service
    file_info: *data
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
  - src: packaging/udev/lund-device
    dst: /usr/lib/udev/lund-device
    file_info: {mode: 0o755}
  - src: docs/*.md
    dst: /usr/share/doc/lund/
    file_info: *data
  - src: packaging/lund.toml
    dst: /etc/lund/lund.toml
    type: config
    file_info: *data
  # Declared volumes may hold secrets.
  - dst: /etc/lund/volumes.d
    type: dir
    file_info: {mode: 0o700}
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
