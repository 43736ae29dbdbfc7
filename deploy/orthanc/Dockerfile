FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends orthanc orthanc-dicomweb orthanc-python \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o orthanc /var/lib/orthanc/db
COPY orthanc.json forward_chest_ct.py /etc/orthanc-lobenode/
USER orthanc
CMD ["Orthanc", "/etc/orthanc-lobenode/orthanc.json"]
