{{- /* A Role in each chosen namespace, or else one ClusterRole, which has no namespace. */}}
{{- $kind := empty .Values.namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "queueworker.name" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "queueworker.labels" $ | nindent 4 }}
rules:
  - apiGroups: [queueworker.dev]
    resources: [queueworkers]
    verbs: [get, list, watch]
  - apiGroups: [queueworker.dev]
    resources: [queueworkers/status]
    verbs: [patch]
  # Some clusters ask for this before they accept an owner reference with blockOwnerDeletion.
  - apiGroups: [queueworker.dev]
    resources: [queueworkers/finalizers]
    verbs: [update]
  # Deployments are deleted by the garbage collector, with their pool.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch, delete]
  # patch marks the idle pods before a scale-down, and delete replaces a pod that OOMs have put in back-off.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # No `list`: the operator reads only the Secrets that pools name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "queueworker.name" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "queueworker.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "queueworker.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "queueworker.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
