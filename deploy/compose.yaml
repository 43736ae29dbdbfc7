# ORTHANC_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# Send chest CT to PACS at 127.0.0.1:4242; the results appear at http://127.0.0.1:8042 (admin).
services:
  lobenode:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    volumes:
      - lobenode:/var/lib/lobenode
      - ./config.yaml:/etc/lobenode/config.yaml:ro
  orthanc:
    build: orthanc
    restart: unless-stopped
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?choose a password for the admin of Orthanc}
    ports:
      - "127.0.0.1:4242:4242"
      - "127.0.0.1:8042:8042"
    volumes:
      - orthanc:/var/lib/orthanc/db
volumes:
  lobenode:
  orthanc:
