{{- $webhook := .Values.webhook }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  selector:
    matchLabels:
      {{- include "podspy.webhookSelector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      {{- /* On the host's network a second pod cannot have the port. */}}
      maxSurge: {{ $webhook.hostNetwork | ternary 0 1 }}
      maxUnavailable: {{ $webhook.hostNetwork | ternary 1 0 }}
  template:
    metadata:
      {{- include "podspy.podMetadata" (dict "root" . "component" "webhook") | nindent 6 }}
    spec:
      {{- include "podspy.podSettings" . | nindent 6 }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $webhook.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with $webhook.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "podspy.webhookSelector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: webhook
          {{- include "podspy.containerSettings" (dict "root" $ "own" $.Values.webhook) | nindent 10 }}
          command: [/podspy-webhook, serve]
          args:
            {{- include "podspy.installationArgs" . | nindent 12 }}
            - --port={{ $webhook.port }}
            - --admin-port={{ $webhook.adminPort }}
            - --log-level={{ $webhook.logLevel }}
            - --secret={{ include "podspy.secretName" . }}
            {{- if eq .Values.certificates.source "self" }}
            - --ca-life={{ .Values.certificates.caLife }}
            - --certificate-life={{ .Values.certificates.certificateLife }}
            {{- else }}
            - --supplied-certificate
            {{- end }}
          env:
            - name: PODSPY_SIDECAR
              value: {{ include "podspy.sidecarConfig" . | quote }}
          ports:
            - name: webhook
              containerPort: {{ $webhook.port }}
            - name: admin
              containerPort: {{ $webhook.adminPort }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
