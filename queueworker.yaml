# Two pools of the example app. They need an image built from Dockerfile.worker, and a Secret:
#   kubectl create secret generic shop-db --from-literal=url='postgresql://USER:PASSWORD@HOST/DATABASE'
apiVersion: queueworker.dev/v1alpha1
kind: QueueWorker
metadata:
  name: mail
spec:
  image: localhost/queueworker:0.1.0
  app: shop.jobs:app
  database:
    secretKeyRef: {name: shop-db, key: url}
  queues: [mail, default]
  replicas: 2
  concurrency: 2
  memory: 256Mi
  maxJobs: 1000
  maxTime: 1h
---
apiVersion: queueworker.dev/v1alpha1
kind: QueueWorker
metadata:
  name: reports
spec:
  image: localhost/queueworker:0.1.0
  app: shop.jobs:app
  database:
    secretKeyRef: {name: shop-db, key: url}
  queues: [reports]
  replicas: 1 # or autoscaling: {minReplicas: 0, maxReplicas: 10, targetWait: 30s}
  memory: 512Mi
  recycleMemory: 300Mi
  shutdownTimeout: 30m
