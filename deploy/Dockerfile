# From the repository's root:
#   docker build -f deploy/Dockerfile -t lobenode .
#   docker build -f deploy/Dockerfile --build-arg TORCH=cuda -t lobenode:cuda .
ARG TORCH=cpu

FROM python:3.11-slim-bookworm AS torch-cpu
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0

# PyPI's build brings the CUDA libraries; the host needs only the driver and NVIDIA's toolkit.
FROM python:3.11-slim-bookworm AS torch-cuda
RUN pip install --no-cache-dir torch==2.13.0

FROM torch-${TORCH}
COPY pyproject.toml constraints.txt README.md LICENSE NOTICE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[dask,postgresql]" \
    && rm -r /source \
    && useradd --system lobenode \
    && install -d -o lobenode -m 700 /var/lib/lobenode
COPY deploy/config.yaml /etc/lobenode/config.yaml
USER lobenode
VOLUME /var/lib/lobenode
WORKDIR /etc/lobenode
EXPOSE 11112
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8112/health', timeout=10)"]
ENTRYPOINT ["lobenode"]
CMD ["serve"]
