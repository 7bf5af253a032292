apiVersion: v2
name: edgeward
description: Rate limits and login defence for Envoy and Istio
version: 0.1.0
appVersion: 0.1.0
