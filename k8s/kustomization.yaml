# kubectl apply -k k8s
#
# The image and the settings are in base/kustomization.yaml. docs/kustomize.md has the rest.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
# components: [components/hami, components/evict]
