# One worker, because Kind's nodes share a kernel. docs/operations.md has the steps.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: worker
    labels:
      hearth/host: "true"
