ARG PYTHON_IMAGE=python:3.13.7-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
# Add `grade` to grade inside the container, or `demo` for the demo's oracle.
ARG EXTRAS=s3,otel,redis
WORKDIR /src
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY sidecar ./sidecar
RUN python -m venv /opt/sidecar \
    && /opt/sidecar/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/sidecar /opt/sidecar
# The log is all that the sidecar writes, so the root file system can be read-only.
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/oracle-sidecar
VOLUME /var/lib/oracle-sidecar
WORKDIR /var/lib/oracle-sidecar
USER 10001:10001
# HEALTH_PORT is the port of `listen` or `admin_listen`.
ENV PATH=/opt/sidecar/bin:$PATH PYTHONDONTWRITEBYTECODE=1 HEALTH_PORT=8787
EXPOSE 8787 9787
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s \
    CMD ["python", "-S", "-c", "import http.client, os; c = http.client.HTTPConnection('localhost', int(os.environ['HEALTH_PORT']), timeout=2); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["sidecar"]
CMD ["serve", "--config", "/etc/oracle-sidecar/sidecar.toml", "--log-dir", "/var/lib/oracle-sidecar/consults"]
