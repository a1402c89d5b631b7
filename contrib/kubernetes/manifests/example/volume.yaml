apiVersion: v1
kind: PersistentVolume
metadata: {name: db}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: lund
  csi:
    driver: iscsi.lund.org
    volumeHandle: db  # the volume's name in lunctl; one for each LUN
    fsType: ext4
    nodeStageSecretRef: {name: db-chap, namespace: default}
    volumeAttributes:  # every value is a string
      targetPortal: 192.0.2.17
      portals: 192.0.2.33
      iqn: iqn.2026-01.org.example:db
      lun: "0"
      chapAuthSession: "true"
