# A cluster for the inner loop: `kind create cluster --config kind.yaml`, then `tilt up`.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: kernelyard
nodes:
  - role: control-plane
  - role: worker
