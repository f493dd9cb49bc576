# From the top of the checkout: docker build -f deploy/Dockerfile -t streamreg .
FROM python:3.11-slim AS build
ARG EXTRAS=avro,protobuf
WORKDIR /src
COPY . .
RUN python -m venv /opt/streamreg
RUN /opt/streamreg/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.11-slim
ARG EXTRAS
# LightGBM's wheel needs OpenMP, which the slim image lacks.
RUN case "${EXTRAS}" in *trees*) \
    apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*;; esac
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin streamreg \
    && install -d -o streamreg -g streamreg /var/lib/streamreg
COPY --from=build /opt/streamreg /opt/streamreg
# A login shell, in which KubeRay before 1.4 starts Ray, resets the PATH that is set below.
RUN echo 'PATH=/opt/streamreg/bin:$PATH' >/etc/profile.d/streamreg.sh
# Compiled kernels suit only the CPU that made them, so they are kept on the volume.
ENV PATH=/opt/streamreg/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/streamreg/kernels
USER 10001:10001
WORKDIR /var/lib/streamreg
# The arguments of `streamreg compile`, for an image that will run where it is built. A new volume starts with the result.
ARG COMPILE=
RUN [ -z "$COMPILE" ] || streamreg compile $COMPILE
VOLUME /var/lib/streamreg
EXPOSE 9470
ENTRYPOINT ["streamreg"]
# Nothing outside a container can reach its loopback. Off loopback, /predict and /model need $STREAMREG_TOKEN.
CMD ["run", "--config", "/etc/streamreg/job.toml", "--checkpoint", "/var/lib/streamreg/checkpoints", "--listen", "0.0.0.0:9470"]
