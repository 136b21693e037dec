"""The wire format between the operator and the sidecar. The operator imports no other part of the sidecar."""
