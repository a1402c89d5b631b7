# Optional: the identities of lund-csi, lund-failover and lund-provisioner. kubeconfig.sh turns each into a file.
apiVersion: v1
kind: Namespace
metadata: {name: lund}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lund-csi, namespace: lund}
---
apiVersion: v1
kind: Secret
metadata:
  name: lund-csi
  namespace: lund
  annotations: {kubernetes.io/service-account.name: lund-csi}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lund-csi}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lund-csi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lund-csi}
subjects: [{kind: ServiceAccount, name: lund-csi, namespace: lund}]
---
# For the record of each volume's disk, which no node can change once it is made.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lund-csi, namespace: lund}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lund-csi, namespace: lund}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lund-csi}
subjects: [{kind: ServiceAccount, name: lund-csi, namespace: lund}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lund-failover, namespace: lund}
---
apiVersion: v1
kind: Secret
metadata:
  name: lund-failover
  namespace: lund
  annotations: {kubernetes.io/service-account.name: lund-failover}
type: kubernetes.io/service-account-token
---
# It can read no Secret but those granted one by one, as in example/secret.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lund-failover}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lund-failover}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lund-failover}
subjects: [{kind: ServiceAccount, name: lund-failover, namespace: lund}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lund-failover, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lund-failover, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lund-failover}
subjects: [{kind: ServiceAccount, name: lund-failover, namespace: lund}]
---
# For the election. It is made here because the right to create cannot be limited to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: lund-failover, namespace: lund}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lund-failover, namespace: lund}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lund-failover], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lund-failover, namespace: lund}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lund-failover}
subjects: [{kind: ServiceAccount, name: lund-failover, namespace: lund}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lund-provisioner, namespace: lund}
---
apiVersion: v1
kind: Secret
metadata:
  name: lund-provisioner
  namespace: lund
  annotations: {kubernetes.io/service-account.name: lund-provisioner}
type: kubernetes.io/service-account-token
---
# It can read no Secret but those granted one by one, as in pool/secret.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lund-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lund-provisioner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lund-provisioner}
subjects: [{kind: ServiceAccount, name: lund-provisioner, namespace: lund}]
---
# For the provisioners' election.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: iscsi.lund.org, namespace: lund}
---
# The ConfigMaps say which LUNs have been used, and which wiped.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lund-provisioner, namespace: lund}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [iscsi.lund.org], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lund-provisioner, namespace: lund}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lund-provisioner}
subjects: [{kind: ServiceAccount, name: lund-provisioner, namespace: lund}]
