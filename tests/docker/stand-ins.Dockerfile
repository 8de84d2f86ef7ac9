# Stand-ins for the images that gpuslice is built on and run with, since none can be pulled.

# As python:3.11-slim, on both processors. The context `debian` is ingredients.FOLDER.
FROM scratch AS python-arm64
COPY --from=debian arm64/root /

FROM scratch AS python-amd64
COPY --from=debian amd64/root /
RUN ["/bin/busybox", "sh", "-c", "for name in $(/bin/busybox --list); do /bin/busybox ln -s busybox /bin/$name || :; done"]
RUN mkdir -m 1777 /tmp && python3 -m compileall -q -x /test /usr/lib/python3.11

FROM python-$TARGETARCH AS python
ARG WHEELS
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS="http://$WHEELS/amd64/ http://$WHEELS/arm64/" PIP_TRUSTED_HOST=$WHEELS

# As the images of Kubernetes, etcd and Redis, with the real programs. The context is their prefix.
FROM python AS servers
COPY lib/libssl.so.3 lib/libcrypto.so.3 /usr/local/lib/
COPY bin/etcd bin/etcdctl bin/redis-server bin/redis-cli \
    bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler /usr/local/bin/
