# docs/guides/kubernetes.md explains these manifests.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: heatsink
resources:
  - services.yaml
  - statefulset.yaml
  - disruption-budget.yaml
  - init-job.yaml
images:
  - name: heatsink
    # Name the image that you have built from the Dockerfile and pushed.
    newName: registry.example.com/heatsink
    newTag: v1
