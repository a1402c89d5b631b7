# Kubernetes lets a claim grow only if it has a class that says so.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: lund}
provisioner: kubernetes.io/no-provisioner
allowVolumeExpansion: true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: db, namespace: default}
spec:
  volumeName: db
  storageClassName: lund
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
