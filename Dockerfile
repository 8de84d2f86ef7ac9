# Any image with Python 3.11 or later, its venv module, and glibc.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# pip stays outside the environment that is shipped.
RUN python3 -m venv --without-pip /opt/gpuslice && python3 -m venv /opt/pip
ENV PIP_PYTHON=/opt/gpuslice/bin/python PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:

# Dependencies first, so that editing the source does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        < pyproject.toml > requirements.txt \
    && /opt/pip/bin/pip install --constraint constraints.txt --requirement requirements.txt \
    && find /opt/gpuslice -depth -type d \( -name tests -o -name test \) -exec rm -r {} +

COPY . .
RUN /opt/pip/bin/pip install --no-deps .

FROM ${BASE_IMAGE}
COPY --from=build /opt/gpuslice /opt/gpuslice
ENV PATH=/opt/gpuslice/bin:$PATH
USER 65532:65532
ENTRYPOINT ["gpuslice"]
