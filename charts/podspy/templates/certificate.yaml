{{- if eq .Values.certificates.source "cert-manager" }}
{{- $name := include "podspy.fullname" . }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "podspy.secretName" . }}
  # Without a subject, a self-signed certificate has no issuer's name either, which X.509 forbids.
  commonName: podspy webhook
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    {{- .Values.certificates.issuerRef | default (dict "name" $name "kind" "Issuer") | toYaml | nindent 4 }}
{{- if not .Values.certificates.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
