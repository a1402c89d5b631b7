apiVersion: v1
kind: Secret
metadata: {name: db-chap, namespace: default}
type: kubernetes.io/iscsi-chap  # any type will do
stringData:
  node.session.auth.username: db
  node.session.auth.password: a-long-secret
---
# Only for lund-failover, which logs in to fence the volume.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: db-chap, namespace: default}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [db-chap], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: db-chap, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: db-chap}
subjects: [{kind: ServiceAccount, name: lund-failover, namespace: lund}]
