# MicroK8s keeps the kubelet's folder elsewhere. For another distribution, change the paths.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: agent, namespace: gpuslice-agent}
      spec:
        template:
          spec:
            volumes:
              - name: device-plugins
                hostPath: {path: /var/snap/microk8s/common/var/lib/kubelet/device-plugins}
              - name: pod-resources
                hostPath: {path: /var/snap/microk8s/common/var/lib/kubelet/pod-resources}
