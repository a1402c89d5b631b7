apiVersion: v1
kind: Secret
metadata: {name: pool, namespace: lund}
stringData:
  node.session.auth.username: pool
  node.session.auth.password: a-long-secret
  passphrase: words that only you know  # keep a copy; without this key, the volumes are not encrypted
---
# The provisioner logs in to list and wipe LUNs, and lund-failover to fence them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pool, namespace: lund}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [pool], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pool, namespace: lund}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pool}
subjects:
  - {kind: ServiceAccount, name: lund-provisioner, namespace: lund}
  - {kind: ServiceAccount, name: lund-failover, namespace: lund}
