# A temporary database for `tilt up`. Its data is lost when its pod is deleted.
apiVersion: v1
kind: Namespace
metadata: {name: kernelyard}
---
apiVersion: v1
kind: Secret
metadata: {name: kernelyard-database, namespace: kernelyard}
stringData:
  password: development-only
  url: postgresql://postgres:development-only@postgres/postgres
---
apiVersion: v1
kind: Service
metadata: {name: postgres, namespace: kernelyard}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: postgres, namespace: kernelyard}
spec:
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      containers:
        - name: postgres
          image: postgres:18
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: kernelyard-database, key: password}
          readinessProbe:
            tcpSocket: {port: 5432}
