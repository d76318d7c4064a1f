apiVersion: v2
name: hearth
description: Linux sandboxes for AI agents
version: 0.1.0
