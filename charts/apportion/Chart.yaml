apiVersion: v2
name: apportion
description: Moves replicas to where they are worth most
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
