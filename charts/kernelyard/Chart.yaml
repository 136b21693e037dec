apiVersion: v2
name: kernelyard
description: Runs notebook and agent code in persistent Jupyter kernels, and records every execution in Postgres
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [jupyter, kernels, notebooks, sandboxes]
