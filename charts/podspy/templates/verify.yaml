{{- /* One check serves `helm test`, and makes an install or an upgrade wait until injection works. */}}
{{- $jobs := list (dict "name" "test" "hook" "test" "timeout" "10s") }}
{{- if and .Values.verify.enabled (gt (int .Values.webhook.replicas) 0) }}
{{- $jobs = append $jobs (dict "name" "verify" "hook" "post-install,post-upgrade,post-rollback" "timeout" "4m") }}
{{- end }}
{{- range $jobs }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "podspy.fullname" $ }}-{{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "podspy.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  # A failed one stays this long, for its log.
  ttlSecondsAfterFinished: 900
  template:
    metadata:
      {{- include "podspy.podMetadata" (dict "root" $ "component" .name) | nindent 6 }}
    spec:
      {{- include "podspy.podSettings" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: verify
          {{- include "podspy.containerSettings" (dict "root" $ "own" $.Values.webhook) | nindent 10 }}
          command: [/podspy-webhook, verify]
          args:
            {{- include "podspy.installationArgs" $ | nindent 12 }}
            - --timeout={{ .timeout }}
{{- end }}
