apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509:
    clientCAFile: ${STATE}/pki/ca.crt
volumePluginDir: ${STATE}/volume-plugins
enableContentionProfiling: true
# This allows nearly one pod for each address of the pod network.
maxPods: 250

clusterDomain: cluster.local
clusterDNS: ["${NODE_IP}"]
resolvConf: ""

# Take the host as it comes. The first gate makes a refused rlimit or OOM score a warning.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
featureGates:
  KubeletInUserNamespace: true
  KubeletCrashLoopBackOffMax: true

# The kubelet may miss an annotation that comes while it is busy with the pod, until its next round.
syncFrequency: 5s

# Tests that kill a container would otherwise wait ten seconds or more for its restart.
crashLoopBackOff:
  maxContainerRestartPeriod: 2s

# The disk is the developer's and may be nearly full, and a collected image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: 100Mi
