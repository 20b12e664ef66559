# One of the images of docker/, with a second interpreter that runs in an enclave. The native one
# stays for the health check, which needs no key. convert.sh builds this, then protects its files.

ARG NATIVE_IMAGE
ARG TOOLS_IMAGE
# python3 or pypy3
ARG INTERPRETER

FROM ${TOOLS_IMAGE} AS tools


FROM ${NATIVE_IMAGE} AS pypy3
USER root
RUN install -D /usr/bin/pypy3 /added/usr/bin/pypy3-scone


# SCONE converts only position-independent executables, and Debian's python3 is not one.
FROM ${NATIVE_IMAGE} AS python3
USER root
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev
COPY python.c /
RUN mkdir -p /added/usr/bin /added/usr/lib \
    && cc -fPIE -pie /python.c $(python3-config --embed --includes --ldflags) \
        -o /added/usr/bin/python3-scone \
    && cp /usr/lib/*/libpython3.*.so.1.0 /added/usr/lib


FROM ${INTERPRETER} AS interpreter


FROM ${NATIVE_IMAGE} AS unsigned
COPY --from=interpreter /added /
COPY --from=tools /opt/scone/lib /opt/scone/lib
COPY sgx-musl.conf /etc/sgx-musl.conf


# Signed among the libraries that it will load, since those are measured too.
FROM unsigned AS signer
ARG INTERPRETER
ARG HEAP
ARG SIGNER_FLAGS
USER root
COPY --from=tools /usr/local/bin/scone-signer /usr/local/bin/
RUN --mount=type=secret,id=signer,required=true \
    scone-signer sign --sconify --key /run/secrets/signer --heap="$HEAP" --stack=4M \
        --dlopen=1 --syslibs=1 --fork=0 $SIGNER_FLAGS "/usr/bin/$INTERPRETER-scone"


FROM unsigned
ARG INTERPRETER
COPY --from=signer /usr/bin/${INTERPRETER}-scone /usr/bin/
# SCONE's default mode falls back on simulation where there is no SGX.
ENV SCONE_MODE=hw
