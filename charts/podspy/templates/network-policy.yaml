{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "podspy.releaseSelector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [collector]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ .Values.webhook.port }}
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- include "podspy.releaseSelector" $ | nindent 14 }}
      {{- end }}
    - ports:
        - port: {{ .Values.webhook.adminPort }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    # The API server, which no selector can name, and the webhook for the Job that checks it.
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
        - port: {{ .Values.webhook.port }}
    # Some clusters give the API server's address as a name.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
{{- if .Values.collector.enabled }}
---
{{- /* Any pod may upload. A bucket and its credentials may be anywhere, so nothing outgoing is closed. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      podspy/collector: {{ include "podspy.collectorName" . }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: upload
    - ports:
        - port: admin
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
