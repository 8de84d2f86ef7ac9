apiVersion: v2
name: gpuslice
description: A Kubernetes scheduler that lets pods share GPUs by memory and compute
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gpu, nvidia, scheduler, device-plugin]
kubeVersion: ">=1.30.0-0" # For older clusters, see k8s/overlays/before-1.30.
