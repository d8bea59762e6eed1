{{- define "podspy.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 56 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the suffixes that the templates add. */}}
{{- define "podspy.fullname" -}}
{{- $name := include "podspy.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "podspy.releaseSelector" -}}
app.kubernetes.io/name: {{ include "podspy.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podspy.webhookSelector" -}}
{{ include "podspy.releaseSelector" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "podspy.labels" -}}
{{ include "podspy.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "podspy.clusterMetadata" -}}
name: {{ include "podspy.fullname" . }}
labels:
  {{- include "podspy.labels" . | nindent 2 }}
{{- end }}

{{- define "podspy.metadata" -}}
{{ include "podspy.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "podspy.collectorName" -}}
{{ include "podspy.fullname" . | trunc 53 | trimSuffix "-" }}-collector
{{- end }}

{{- define "podspy.collectorMetadata" -}}
name: {{ include "podspy.collectorName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "podspy.labels" . | nindent 2 }}
{{- end }}

{{- define "podspy.tag" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- /* YAML reads a tag of digits as a float, which would print as 2.0270101e+07. */}}
{{- if not (kindIs "string" $tag) }}{{ $tag = int64 $tag }}{{ end }}
{{- $tag }}
{{- end }}

{{- define "podspy.image" -}}
{{ .Values.image.repository }}:{{ include "podspy.tag" . }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "podspy.delveImage" -}}
{{ .Values.plugin.delveImage | default (printf "%s-delve:%s" .Values.image.repository (include "podspy.tag" .)) }}
{{- end }}

{{- define "podspy.secretName" -}}
{{- if eq .Values.certificates.source "secret" }}
{{- required "certificates.source=secret needs certificates.secretName" .Values.certificates.secretName }}
{{- else }}
{{- include "podspy.fullname" . }}-{{ eq .Values.certificates.source "self" | ternary "ca" "tls" }}
{{- end }}
{{- end }}

{{/* Argo CD strips "-gke" from the version, and passes on the API groups. */}}
{{- define "podspy.isGke" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- if or (contains "-gke" .Capabilities.KubeVersion.Version) ($apis.Has "networking.gke.io/v1") ($apis.Has "auto.gke.io/v1") }}true{{ end }}
{{- end }}

{{/* Helm's annotation keeps Argo CD from deleting an object with its Application, and not from pruning it. */}}
{{- define "podspy.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
{{- end }}

{{/* The webhook's --sidecar, which the plugin reads too. */}}
{{- define "podspy.sidecarConfig" -}}
{{- $scc := .Values.openshift.scc }}
{{- $config := deepCopy .Values.sidecar }}
{{- $_ := set $config "image" (include "podspy.image" .) }}
{{- $_ := set $config "delveImage" (include "podspy.delveImage" .) }}
{{- $_ := set $config "pullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $config "defaultPodSecurity" .Values.podSecurity.defaultLevel }}
{{- $_ := set $config "sccNamespaces" ($scc.enabled | ternary $scc.namespaces list) }}
{{- $_ := set $config "sccName" (include "podspy.fullname" .) }}
{{- /* The plugin knows by this key that the image has perf events, and --reuse-values may have left it out. */}}
{{- $_ := set $config "allowPerf" (dig "allowPerf" true $config) }}
{{- /* By this one it knows that the image can attach. */}}
{{- $_ := set $config "allowAttach" (dig "allowAttach" true $config) }}
{{- if not (kindIs "bool" $config.autopilot) }}
{{- $_ := set $config "autopilot" (.Capabilities.APIVersions.Has "auto.gke.io/v1") }}
{{- end }}
{{- if .Values.collector.enabled }}
{{- $pyroscope := .Values.collector.pyroscope }}
{{- $wantsHistory := and $pyroscope.history (not (empty $pyroscope.url)) }}
{{- $_ := set $config "collector" (dict "namespace" .Release.Namespace "name" (include "podspy.collectorName" .) "wantsHistory" $wantsHistory) }}
{{- end }}
{{- toJson $config }}
{{- end }}

{{- define "podspy.installationArgs" -}}
- --namespace={{ .Release.Namespace }}
- --service={{ include "podspy.fullname" . }}
- --registration={{ include "podspy.fullname" . }}
{{- end }}

{{/* A mesh's proxy would put its own TLS in front of the webhook, and keep the Job from finishing. */}}
{{- define "podspy.podMetadata" -}}
{{- $root := .root }}
{{- $own := .own | default $root.Values.webhook }}
{{- $labels := dict "app.kubernetes.io/component" .component "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" "kuma.io/sidecar-injection" "disabled" }}
{{- $annotations := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" -}}
labels:
  {{- merge $labels (include "podspy.labels" $root | fromYaml) $own.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge $annotations $own.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/* The user is the image's, 65532, so that OpenShift can assign its own. */}}
{{- define "podspy.podSettings" -}}
serviceAccountName: {{ include "podspy.fullname" . }}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- $settings := pick .Values.webhook "priorityClassName" "nodeSelector" "tolerations" }}
{{- range $key, $value := set $settings "imagePullSecrets" .Values.imagePullSecrets }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podspy.containerSettings" -}}
image: {{ include "podspy.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml .own.resources | nindent 2 }}
{{- end }}
