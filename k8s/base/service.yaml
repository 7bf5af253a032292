apiVersion: v1
kind: Service
metadata:
  name: edgeward
spec:
  # Headless, so that Envoy sees every pod. Behind one address, its connections would stay with the pods that they met first.
  clusterIP: None
  selector: {app.kubernetes.io/name: edgeward}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
