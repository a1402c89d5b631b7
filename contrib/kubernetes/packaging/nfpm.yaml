# Read by "make packages", from the top of the repository.
name: lund-kubernetes
version: ${LUND_VERSION}
version_schema: none
arch: ${LUND_ARCH}
platform: linux
section: admin
priority: optional
maintainer: The lund project
description: |
  CSI driver and pod failover for lund
  lund-csi serves lund's iSCSI volumes to kubelet as the driver iscsi.lund.org,
  with no sidecar and no image. lund-failover moves a dead node's pods once lund
  has fenced their volumes.
depends:
  - lund (>= ${LUND_VERSION})
umask: 0o022
contents:
  - src: build/lund-csi
    dst: /usr/libexec/lund/lund-csi
    file_info: &program {mode: 0o755}
  - src: build/lund-failover
    dst: /usr/libexec/lund/lund-failover
    file_info: *program
  - src: contrib/kubernetes/packaging/*.service
    dst: /usr/lib/systemd/system/
    file_info: &data {mode: 0o644}
  - src: contrib/kubernetes/packaging/kubernetes.env
    dst: /etc/lund/kubernetes.env
    type: config
    file_info: *data
  - src: contrib/kubernetes/manifests
    dst: /usr/share/lund/kubernetes
    type: tree
scripts:
  postinstall: contrib/kubernetes/packaging/postinst
  preremove: contrib/kubernetes/packaging/prerm
  postremove: contrib/kubernetes/packaging/postrm
