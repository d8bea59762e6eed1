{{- /*
No caBundle here: the webhook sets it, and even an empty one would conflict on an upgrade and drift under Argo CD.

Selectors cannot say "or", so a labelled namespace and a labelled pod each have their entries. No pod matches both.
Creation and update are apart too, as a second call for one update would take its own stamp for a forgery.
*/}}
{{- $excluded := concat (list "kube-system" .Release.Namespace) .Values.webhook.excludedNamespaces | uniq }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "podspy.clusterMetadata" . | nindent 2 }}
  annotations:
    {{- /* AKS would otherwise rewrite each namespaceSelector, which makes the next server-side apply conflict. */}}
    admissions.enforcer/disabled: "true"
webhooks:
{{- range $operation := list "CREATE" "UPDATE" }}
{{- range $labelled := list "namespace" "pod" }}
  - name: {{ lower $operation }}.{{ $labelled }}.podspy
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    reinvocationPolicy: {{ eq $operation "CREATE" | ternary "IfNeeded" "Never" }}
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ include "podspy.fullname" $ }}
        path: /{{ $labelled }}
        port: 443
    rules:
      - operations: [{{ $operation }}]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $excluded }}}
        - {key: profile, operator: {{ eq $labelled "namespace" | ternary "In" "NotIn" }}, values: [enabled]}
    objectSelector:
      matchExpressions:
        {{- if eq $labelled "namespace" }}
        - {key: profile, operator: NotIn, values: [disabled]}
        {{- else }}
        - {key: profile, operator: In, values: [enabled]}
        {{- end }}
    {{- if eq $operation "UPDATE" }}
    matchConditions:
      - name: capture-asked-or-podspy-key-changed
        expression: >-
          [object.metadata.?annotations.orValue({})].exists(new,
          [oldObject.metadata.?annotations.orValue({})].exists(old,
          'podspy/capture' in new
          || new.exists(key, key.startsWith('podspy/') && (!(key in old) || old[key] != new[key]))
          || old.exists(key, key.startsWith('podspy/') && !(key in new))))
    {{- end }}
{{- end }}
{{- end }}
