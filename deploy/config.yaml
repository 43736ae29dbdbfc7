# For the container and compose.yaml. The repository's config.yaml explains every key.
listener:
  host: 0.0.0.0
  allowed_callers: [PACS]
storage:
  path: /var/lib/lobenode
destinations:
  - {name: pacs, ae_title: PACS, host: orthanc, port: 4242}
