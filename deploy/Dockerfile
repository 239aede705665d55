# Build from the repository's root: docker build -f deploy/Dockerfile -t femtowatch .
FROM python:3.11.13-slim-bookworm

RUN --mount=type=bind,target=/source,rw \
    PIP_CONSTRAINT=/source/constraints.txt pip install --no-cache-dir /source

# Inside a container, loopback would hide the metrics from Prometheus. No port is published unless you ask.
ENV FEMTOWATCH_METRICS_HOST=0.0.0.0 MPLCONFIGDIR=/tmp/matplotlib
EXPOSE 9610

# It also runs under any other user id, with only /tmp writable.
RUN useradd --uid 10001 --create-home femtowatch && chmod 755 /home/femtowatch
USER 10001
WORKDIR /home/femtowatch

ENTRYPOINT ["femtowatch"]
CMD ["worker"]
