# Any image with Python 3.11 or later, its venv module, and glibc.
ARG BASE_IMAGE=python:3.11-slim

# Every command runs on the builder's own processor, so a build for another needs no emulation.
FROM --platform=$BUILDPLATFORM ${BASE_IMAGE} AS tools
WORKDIR /src
ENV PATH=/opt/tools/bin:$PATH PIP_CONSTRAINT=constraints.txt PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
COPY constraints.txt ./
RUN python3 -m venv --without-pip /opt/gpuslice && python3 -m venv /opt/tools \
    && pip install --no-compile hatchling nvidia-cuda-runtime nvidia-nvml-dev ziglang

FROM tools AS limiter
COPY services/limiter services/limiter
RUN python3 services/limiter/build.py /opt/gpuslice/limiter

# A layer of their own, so that a build after a source edit needs no network, and a pull is small.
FROM tools AS dependencies
ARG TARGETARCH
COPY pyproject.toml ./
# pip picks the wheels for the processor that _PYTHON_HOST_PLATFORM names.
RUN python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        < pyproject.toml > requirements.txt \
    && _PYTHON_HOST_PLATFORM=linux-$(echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/') \
        pip --python /opt/gpuslice/bin/python install --requirement requirements.txt \
    && find /opt/gpuslice -depth -type d \( -name tests -o -name test \) -exec rm -r {} +

FROM tools AS package
COPY . .
RUN hatchling build --target wheel \
    && pip --python /opt/gpuslice/bin/python install --no-deps --no-index dist/*.whl

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/gpuslice /opt/gpuslice
COPY --from=limiter /opt/gpuslice/limiter /opt/gpuslice/limiter
COPY --from=package /opt/gpuslice /opt/gpuslice
ENV PATH=/opt/gpuslice/bin:$PATH
USER 65532:65532
ENTRYPOINT ["gpuslice"]
