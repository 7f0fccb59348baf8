# The least that a user needs to run workloads in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenure
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec, pods/attach]
    verbs: [create, get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
