apiVersion: v2
name: podspy
description: Flame graphs of Ruby, Python, Go, PHP, Node.js, Java and native code in pods, with no change to the app or its image
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [profiling, flamegraph, rbspy, pprof]
annotations:
  artifacthub.io/license: Apache-2.0
