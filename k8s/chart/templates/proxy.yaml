{{ .Values.proxy.resources }}
