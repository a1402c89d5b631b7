# Read by "make packages", from the top of the repository.
name: lund-kubernetes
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
  CSI driver, provisioner and pod failover for lund
  lund-csi serves lund's iSCSI volumes to kubelet as the driver iscsi.lund.org,
  with no sidecar and no image. lund-failover moves a dead node's pods once lund
  has fenced their volumes. lund-provisioner gives claims the LUNs of a pool.
umask: 0o022
contents:
  - src: ${LUND_BUILD}/lund-csi
    expand: true
    dst: /usr/libexec/lund/lund-csi
    file_info: &program {mode: 0o755}
  - src: ${LUND_BUILD}/lund-failover
    expand: true
    dst: /usr/libexec/lund/lund-failover
    file_info: *program
  - src: ${LUND_BUILD}/lund-provisioner
    expand: true
    dst: /usr/libexec/lund/lund-provisioner
    file_info: *program
  - {dst: /var/lib/lund-csi, type: dir, file_info: {mode: 0o755}}
  - src: contrib/kubernetes/packaging/*.service
    dst: /usr/lib/systemd/system/
    file_info: &data {mode: 0o644}
  - src: contrib/kubernetes/packaging/kubernetes.env
    dst: /etc/lund/kubernetes.env
    type: config|noreplace
    file_info: *data
  - src: contrib/kubernetes/manifests
    dst: /usr/share/lund/kubernetes
    type: tree
  - src: contrib/kubernetes/packaging/unregister-csi
    dst: /usr/libexec/lund/unregister-csi
    file_info: *program
  - {src: "packaging/copyright", dst: /usr/share/doc/lund-kubernetes/copyright, packager: deb, file_info: *data}
  - {src: "${LUND_BUILD}/lund-kubernetes.notices", dst: /usr/share/doc/lund-kubernetes/NOTICES, packager: deb, expand: true, file_info: *data}
  - {src: "packaging/copyright", dst: /usr/share/licenses/lund-kubernetes/copyright, type: license, file_info: *data}
  - {src: "${LUND_BUILD}/lund-kubernetes.notices", dst: /usr/share/licenses/lund-kubernetes/NOTICES, type: license, expand: true, file_info: *data}
  - {src: "packaging/lint/lund-kubernetes.lintian", dst: /usr/share/lintian/overrides/lund-kubernetes, packager: deb, file_info: *data}
  - {src: "contrib/kubernetes/packaging/rpm/80-lund-kubernetes.preset", dst: /usr/lib/systemd/system-preset/80-lund-kubernetes.preset, packager: rpm, file_info: *data}
  - {dst: /usr/share/licenses/lund-kubernetes, type: dir, packager: rpm}
overrides:
  deb:
    depends: ["lund (>= ${LUND_VERSION})"]
    scripts:
      postinstall: contrib/kubernetes/packaging/deb/postinst
      preremove: contrib/kubernetes/packaging/deb/prerm
      postremove: contrib/kubernetes/packaging/deb/postrm
  rpm:
    depends: ["lund >= ${LUND_VERSION}"]
    scripts:
      postinstall: contrib/kubernetes/packaging/rpm/post
      preremove: contrib/kubernetes/packaging/rpm/preun
      postremove: contrib/kubernetes/packaging/rpm/postun
rpm:
  summary: CSI driver, provisioner and pod failover for lund
  group: System Environment/Daemons
  buildhost: lund.invalid
  requires:
    post: [lund]
