{{- if .Values.collector.enabled }}
{{- $collector := .Values.collector }}
{{- $archive := $collector.archive }}
{{- $name := include "podspy.collectorName" . }}
{{- if and (not $archive.url) (gt (int $collector.replicas) 1) }}
{{- fail "a volume takes one collector. Set collector.replicas to 1, or collector.archive.url to a bucket" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
spec:
  replicas: {{ $collector.replicas }}
  selector:
    matchLabels:
      podspy/collector: {{ $name }}
  strategy:
    {{- if $archive.url }}
    type: RollingUpdate
    {{- /* These are the defaults. Helm 4 removes only fields that it has set, and Recreate forbids them. */}}
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}
    {{- else }}
    type: Recreate
    {{- end }}
  template:
    metadata:
      {{- $labels := merge (dict "podspy/collector" $name) $collector.podLabels }}
      {{- include "podspy.podMetadata" (dict "root" . "component" "collector" "own" (dict "podLabels" $labels "podAnnotations" $collector.podAnnotations)) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- /* OpenShift assigns a group, and would reject the default one. */}}
        {{- $group := $archive.volume.fsGroup }}
        {{- if and $group (not (and (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq (int64 $group) 65532))) }}
        fsGroup: {{ int64 $group }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- $settings := pick $collector "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- range $key, $value := set $settings "imagePullSecrets" .Values.imagePullSecrets }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: collector
          {{- include "podspy.containerSettings" (dict "root" . "own" $collector) | nindent 10 }}
          command: [/podspy-collector]
          args:
            - --namespace={{ .Release.Namespace }}
            - --name={{ $name }}
            - {{ printf "--archive=%s" ($archive.url | default "/archive") | quote }}
            - --retention-age={{ $archive.retention.age }}
            - --retention-size={{ $archive.retention.size }}
            {{- with $collector.pyroscope }}
            {{- if .url }}
            - {{ printf "--pyroscope-url=%s" .url | quote }}
            {{- with .tenant }}
            - {{ printf "--pyroscope-tenant=%s" (toString .) | quote }}
            {{- end }}
            {{- if .history }}
            - --pyroscope-history
            {{- end }}
            {{- end }}
            {{- end }}
          {{- with $collector.env }}
          env:
            {{- range $name, $value := . }}
            - {name: {{ $name | quote }}, value: {{ $value | toString | quote }}}
            {{- end }}
          {{- end }}
          {{- with $collector.secretName }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - name: upload
              containerPort: 8443
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          {{- if not $archive.url }}
          volumeMounts:
            - {name: archive, mountPath: /archive}
      volumes:
        - name: archive
          persistentVolumeClaim:
            claimName: {{ $archive.volume.existingClaim | default $name }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
spec:
  selector:
    podspy/collector: {{ $name }}
  ports:
    - name: https
      port: 443
      targetPort: upload
{{- /* The collector fills these two. Running pods trust that CA alone, so it outlasts the release. */}}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
  annotations:
    {{- include "podspy.keep" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
{{- if not (or $archive.url $archive.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "podspy.collectorMetadata" . | nindent 2 }}
  annotations:
    {{- include "podspy.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $archive.volume.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $archive.volume.size }}
{{- end }}
{{- end }}
