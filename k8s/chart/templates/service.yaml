apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: "{{ .Release.Name }}"}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
