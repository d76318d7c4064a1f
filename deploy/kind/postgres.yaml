# A throwaway database for trying the chart. It has no password and keeps nothing.
apiVersion: apps/v1
kind: Deployment
metadata: {name: postgres}
spec:
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      containers:
        - name: postgres
          image: postgres:15
          env: [{name: POSTGRES_HOST_AUTH_METHOD, value: trust}]
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
