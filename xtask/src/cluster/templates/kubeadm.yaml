# kubeadm only makes the certificates and the kubeconfigs.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: ${VERSION}
certificatesDir: ${STATE}/pki
encryptionAlgorithm: ECDSA-P256
networking:
  serviceSubnet: ${SERVICE_NETWORK}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: ${NODE_IP}
nodeRegistration:
  name: "${NAME}"
  criSocket: unix:///run/containerd/containerd.sock
