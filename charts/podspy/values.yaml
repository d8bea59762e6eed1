# One image holds the webhook, the sidecar and the collector. Every node that runs a labelled pod must be able to pull it.
image:
  repository: localhost/podspy
  # Defaults to the chart's appVersion.
  tag: ""
  # As "sha256:...". It pins the image, whatever the tag says.
  digest: ""
  pullPolicy: IfNotPresent

# Pull secrets for the webhook's and the collector's pods, as [{name: ...}]. The sidecar uses sidecar.pullSecrets.
imagePullSecrets: []

# nameOverride replaces the chart's name in labels, and fullnameOverride replaces the name of every object.
nameOverride: ""
fullnameOverride: ""

# What is added to labelled pods. A change reaches pods that are created after it.
sidecar:
  # native: an init container with restartPolicy: Always.
  # classic: an ordinary container, where other webhooks break native sidecars. Jobs are then skipped.
  mode: native
  # false withholds SYS_PTRACE everywhere. docs/support.md says what the sidecar can still read without it.
  ptrace: true
  # true gives every sidecar PERFMON, for CPU profiles of native code. It is the default of podspy/perf. That capability
  # can observe the whole node, so read docs/security.md first, and prefer the annotation.
  perf: false
  # false withholds PERFMON from injected sidecars, and from --perf where the plugin can read these settings.
  allowPerf: true
  # true lets captures attach to Node.js and the JVM without the setting attach=true. It is the default of podspy/attach.
  # Each such capture stalls the app, so read docs/attach.md first.
  attach: false
  # false keeps injected sidecars from attaching whatever a pod or a capture says, and --attach where the plugin can read this.
  allowAttach: true
  # Where SYS_PTRACE is withheld, true loads a library into the app that lets its own user read it under Yama, and musl
  # does so for Alpine. It is the default of podspy/preload. docs/security.md says what it gives away.
  preload: false
  # The sidecar's user, as "1000:1000", where a pod's spec leaves the app's to its image. It is the default of podspy/user.
  user: ""
  # Runs the sidecar as root wherever it has SYS_PTRACE, for a registry or a runtime that drops file capabilities.
  runAsRoot: false
  # The sidecar's port, on the pod's loopback address. A pod whose spec names this port gets the next one.
  port: 7779
  # Names of Secrets to add to each injected pod. They must exist in that pod's namespace.
  pullSecrets: []
  # The sidecar's resources in a Burstable pod. In a BestEffort pod it gets none.
  # The webhook fits them to the namespace's LimitRanges.
  resources:
    requests:
      # On a full node the sidecar gets only this. It keeps one process at 50 samples a second: see docs/performance.md.
      cpu: 20m
      memory: 16Mi
    limits:
      cpu: 500m
      memory: 128Mi
  # In a Guaranteed pod requests must equal limits. There the sidecar reserves this CPU, and the memory limit above.
  guaranteedCpu: 100m
  # Fits those resources to GKE Autopilot's rules: see docs/platforms.md. null goes by the cluster's API groups.
  autopilot: null
  # The disk that a pod's captures may take. The oldest go first.
  storeSize: 64Mi
  # Lets podspy/expose open a port for scrapers. It has no authentication: see docs/incidents.md.
  allowExpose: false
  # Lets podspy/pprof-secret mount a Secret. Set false where someone may set a pod's annotations but not its volumes.
  allowPprofSecret: true
  # Containers that are not the app in any pod, as [log-shipper, "audit-*"]. Well-known proxies and agents need no entry.
  # The annotation podspy/ignore adds to this list.
  ignore: []

# Keeps captures after their pod is gone, and reports each as an Event. Pods that are created after it send to it.
collector:
  enabled: false
  # More than one replica needs a bucket as the archive.
  replicas: 1
  archive:
    # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. Empty keeps the archive on a volume.
    url: ""
    volume:
      size: 10Gi
      storageClassName: ""
      existingClaim: ""
      # On OpenShift this default is left out, since OpenShift assigns a group.
      fsGroup: 65532
    # Beyond this size, the oldest captures of the largest namespace are deleted first. Keep it below the volume's size.
    retention:
      age: 30d
      size: 8Gi
  # Environment variables for the bucket's client, such as AWS_REGION or AZURE_STORAGE_ACCOUNT_NAME.
  env: {}
  # A Secret whose keys become environment variables: the bucket's keys, PYROSCOPE_USERNAME, PYROSCOPE_PASSWORD.
  secretName: ""
  # Annotations for workload identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  pyroscope:
    # Where each capture is forwarded, as http://pyroscope.monitoring:4040.
    url: ""
    tenant: ""
    # Also forwards the history of every pod that keeps one.
    history: false
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 768Mi
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}

# Settings for kubectl podspy.
plugin:
  # Puts the images' names and the settings above into the ConfigMap kube-public/podspy.
  # Without it the plugin needs --image for a pod that has no sidecar.
  publish: true
  # Who may read that ConfigMap, as RBAC subjects such as [{kind: Group, name: developers}].
  # Empty means every user, except on GKE, where that would be every Google account.
  readers: []
  # The image for kubectl podspy debug. Defaults to image.repository with -delve added, at the same tag.
  delveImage: ""

podSecurity:
  # The level that the API server enforces in namespaces with no Pod Security label. podspy cannot look it up, so state
  # it here. If the value is too lax, injected pods are rejected. Talos and hardened RKE2 clusters set such a level.
  defaultLevel: privileged

webhook:
  replicas: 2
  # The API server of a private GKE cluster reaches only 443 and 10250. On EKS Fargate the kubelet has 10250.
  port: 10250
  # The port for probes and /metrics.
  adminPort: 8080
  # Set this if the API server cannot reach pod addresses, as on EKS with another CNI. On the host's network the
  # kubelet has port 10250, so change both ports.
  hostNetwork: false
  # How long a pod's creation waits for a webhook that hangs, before it goes on without the sidecar.
  timeoutSeconds: 5
  # These namespaces are never injected, whatever their labels. Nor are kube-system and the release's own.
  excludedNamespaces: []
  # error, warn, info or debug. Lines are JSON.
  logLevel: info
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  # Empty spreads the replicas over nodes where that is possible.
  topologySpreadConstraints: []

certificates:
  # self: podspy keeps a CA in a Secret and renews everything itself.
  # cert-manager: the chart asks cert-manager for a certificate.
  # secret: you supply a kubernetes.io/tls Secret.
  # In each case the webhook sets its own caBundle, and takes up a new certificate without a restart.
  source: self
  # With source self, the CA and each certificate are renewed at two thirds of their life.
  caLife: 8760h
  certificateLife: 168h
  # The Secret for source secret. Its certificate must name FULLNAME.NAMESPACE.svc, and its ca.crt must vouch for it.
  secretName: ""
  # The issuer for source cert-manager, as {name: ..., kind: ...}. Empty makes a self-signed Issuer.
  issuerRef: {}

# A Job that makes install and upgrade wait until injection works.
verify:
  enabled: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may reach the webhook's port, as NetworkPolicy peers. They must include the API server. Empty allows all.
  webhookFrom: []
  # Who may read the metrics. Empty allows all.
  metricsFrom: []
  # The webhook may connect only to these ports and to DNS. One must be the API server's own, as MicroK8s's 16443.
  apiServerPorts: [443, 6443, 8443]

# A PodMonitor for podspy's metrics. It needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s

# This follows OpenShift's source, and has never been run on OpenShift.
openshift:
  scc:
    # Makes an SCC like restricted-v2 that also allows SYS_PTRACE.
    enabled: false
    # Every service account of these namespaces gets it. Elsewhere the sidecar goes in without the capability.
    namespaces: []
