# Build from the repository's root: docker build -f deploy/Dockerfile -t femtowatch .
FROM python:3.11.13-slim-bookworm

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

RUN useradd --uid 10001 --create-home femtowatch
USER 10001
WORKDIR /home/femtowatch
# Inside a container, loopback would hide the metrics from Prometheus. No port is published unless you ask.
ENV FEMTOWATCH_METRICS_HOST=0.0.0.0 NUMBA_CACHE_DIR=/home/femtowatch/numba
EXPOSE 9610

# Compiles the kernels now, so that a new container starts at once.
RUN femtowatch demo --report /tmp/report.html && rm /tmp/report.html

ENTRYPOINT ["femtowatch"]
CMD ["worker"]
