{{- $name := include "podspy.fullname" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podspy.clusterMetadata" . | nindent 2 }}
rules:
  # Pod Security levels, default settings, and the bounds on the sidecar's resources.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # Its own caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "podspy.secretName" . | quote }}]
    verbs: [get, list, watch{{ if eq .Values.certificates.source "self" }}, create, patch{{ end }}]
  {{- if .Values.collector.enabled }}
  # The collector's CA, which it hands to sidecars.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "podspy.collectorName" . }}]
    verbs: [get, list, watch]
  {{- end }}
{{- range $kind, $metadata := dict "ClusterRole" "podspy.clusterMetadata" "Role" "podspy.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
