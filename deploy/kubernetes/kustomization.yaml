apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - web.yaml
  - history-writer.yaml
  - postgres.yaml
  # - bridge.yaml
images:
  - name: fewfix
    newName: fewfix # where you have pushed the image
    newTag: 0.1.0
configMapGenerator: # a change gives the map a new name, and so restarts the pods
  - name: fewfix
    envs: [settings.env]
