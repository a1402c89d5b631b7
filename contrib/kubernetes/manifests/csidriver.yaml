# Without this object kubelet waits for an attach that no controller will make.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: iscsi.lund.org}
spec:
  attachRequired: false
  fsGroupPolicy: File
