{{- /* The name is fixed, since the plugin must find it with no right to list anything. */}}
{{- if .Values.plugin.publish }}
{{- $metadata := dict "name" "podspy" "namespace" "kube-public" "labels" (include "podspy.labels" . | fromYaml) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  sidecar.json: {{ include "podspy.sidecarConfig" . | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podspy]
    verbs: [get]
{{- /*
On GKE this group holds every Google account, and a cluster may refuse to bind it. There it is only ever kept, where an
earlier release has bound it.
*/}}
{{- $everyone := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:authenticated" }}
{{- $readers := .Values.plugin.readers | default (list $everyone) }}
{{- if and (not .Values.plugin.readers) (include "podspy.isGke" .) }}
{{- $bound := (lookup "rbac.authorization.k8s.io/v1" "RoleBinding" "kube-public" "podspy").subjects | default list }}
{{- $readers = has $everyone $bound | ternary $readers list }}
{{- end }}
{{- if $readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podspy
subjects:
  {{- toYaml $readers | nindent 2 }}
{{- end }}
{{- end }}
