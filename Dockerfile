# Any Debian image with Python 3.14 or later and its venv module.
ARG BASE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE} AS source
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY expunge expunge
COPY migrations migrations
COPY worker worker
RUN python3 -m venv /opt/expunge

FROM source AS api-packages
RUN /opt/expunge/bin/pip install --no-cache-dir .

# torch's wheels carry their own CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM source AS worker-packages
RUN /opt/expunge/bin/pip install --no-cache-dir '.[worker,onnx,transformers]'

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home expunge \
    && install -d -o expunge -g expunge -m 700 /srv/home /srv/store /srv/journal /srv/backups /srv/gpu-locks \
    && install -d -o expunge -g expunge -m 755 /srv/metrics
ENV PATH=/opt/expunge/bin:$PATH \
    EXPUNGE_HOME=/srv/home \
    EXPUNGE_STORE=/srv/store \
    EXPUNGE_JOURNAL=/srv/journal \
    EXPUNGE_DATA_ROOT=/srv/data
WORKDIR /home/expunge

FROM runtime AS worker
COPY --from=worker-packages /opt/expunge /opt/expunge
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
HEALTHCHECK --start-period=60s CMD ["sh", "-c", "find /home/expunge/alive -mmin -2 | grep -q ."]
CMD ["expunge", "worker", "--alive-file", "/home/expunge/alive"]

FROM runtime AS api
# For `expunge backup` and `expunge restore`.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client && rm -rf /var/lib/apt/lists/*
COPY --from=api-packages /opt/expunge /opt/expunge
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["expunge", "serve", "--host", "0.0.0.0"]
