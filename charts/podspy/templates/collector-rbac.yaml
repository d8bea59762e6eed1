{{- if .Values.collector.enabled }}
{{- $name := include "podspy.collectorName" . }}
{{- $labels := include "podspy.labels" . | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
  {{- with .Values.collector.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- dict "name" $name "labels" $labels | toYaml | nindent 2 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
rules:
  # Its own CA.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- dict "name" $name "labels" $labels | toYaml | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
{{- /* Bound to nobody. It reads the captures of every namespace. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- dict "name" (printf "%s-reader" $name) "namespace" .Release.Namespace "labels" $labels | toYaml | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- end }}
