apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: pool}
provisioner: iscsi.lund.org
reclaimPolicy: Delete  # which zeroes the LUN when its claim is deleted; Retain keeps the data
allowVolumeExpansion: true
parameters:  # every value is a string
  iqn: iqn.2026-01.org.example:pool
  portals: 192.0.2.17,192.0.2.33
  luns: 1-20
  chapAuthSession: "true"
  csi.storage.k8s.io/fstype: ext4
  csi.storage.k8s.io/node-stage-secret-name: pool
  csi.storage.k8s.io/node-stage-secret-namespace: lund
