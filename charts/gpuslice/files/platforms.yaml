# What `platform` sets. Each preset lists how it differs from generic, and your values win over both.
generic:
  runtimeClass: ""
  gpuTolerations: ["nvidia.com/gpu:NoSchedule"]
  fixedUser: true
  webhook: {port: 9443}
  dashboard: {answersPort: 9808}
  agent: {handover: auto, privileged: false, nodeSelector: {}, limitsDir: /var/lib/gpuslice}

# The operator does not make NVIDIA's runtime the default, and its driver may come after the agent.
gpu-operator: &operator
  runtimeClass: nvidia
  agent: &beside-the-operator
    privileged: true
    nodeSelector: {nvidia.com/gpu.present: "true"}

# RKE2 gets its toolkit from the operator.
rke2: *operator

# The restricted SCC chooses user ids itself, and the agent needs the privileged one.
openshift:
  runtimeClass: nvidia
  fixedUser: false
  agent: *beside-the-operator

# Only GPU nodes have the runtime, so the agent could start nowhere else.
k3s:
  runtimeClass: nvidia
  agent:
    nodeSelector: {nvidia.com/gpu.present: "true"}

# There is no NVIDIA runtime, and a private control plane reaches pods on 443 and 10250 only.
gke:
  webhook: {port: 10250}
  dashboard: {answersPort: 10250}
  agent:
    handover: devices
    limitsDir: /home/kubernetes/bin/gpuslice # Container-Optimized OS mounts /var noexec.
    privileged: true
    nodeSelector: {gke-no-default-nvidia-gpu-device-plugin: "true"}

# Bottlerocket's toolkit gives the driver to privileged containers only. No label marks all GPU nodes.
# Security groups that let the control plane reach only a few ports tend to include the webhook's.
eks:
  dashboard: {answersPort: 9443}
  agent: {privileged: true}

# NVIDIA's runtime is the default there. Microsoft's guide taints GPU pools sku=gpu.
aks:
  gpuTolerations: ["nvidia.com/gpu:NoSchedule", "sku=gpu:NoSchedule"]
  agent:
    nodeSelector: {kubernetes.azure.com/accelerator: nvidia}
