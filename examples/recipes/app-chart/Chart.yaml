apiVersion: v2
name: app
description: A workload whose count can be left to Apportion
version: 0.1.0
