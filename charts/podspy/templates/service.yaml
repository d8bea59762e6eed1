apiVersion: v1
kind: Service
metadata:
  {{- include "podspy.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "podspy.webhookSelector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: webhook
