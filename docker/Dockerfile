# The images of the roles. Build one from the project's root:
#
#   docker build -f docker/Dockerfile --target proxy -t pubsub-sgx-proxy .

# Debian 12 or later, or any image whose apt has Python 3.11+ and PyPy 3.9+.
ARG BASE=debian:13-slim

FROM ${BASE} AS base
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin pubsub-sgx \
    # A new volume takes the owner of the folder that it is mounted on.
    && install -d -o pubsub-sgx -g pubsub-sgx -m 700 \
        /var/lib/pubsub-sgx /run/pubsub-sgx /run/pubsub-sgx/keys /run/pubsub-sgx/trust
COPY --chmod=644 docker/health.py /usr/local/lib/health.py
ENV PYTHONPATH=/opt/pubsub-sgx
WORKDIR /opt/pubsub-sgx


FROM base AS matcher
RUN apt-get update && apt-get install -y --no-install-recommends pypy3 \
    && rm -rf /var/lib/apt/lists/*
COPY schemas/pubsub_schemas /opt/pubsub-sgx/pubsub_schemas
COPY policy/pubsub_policy /opt/pubsub-sgx/pubsub_policy
COPY matcher/pubsub_matcher /opt/pubsub-sgx/pubsub_matcher
RUN pypy3 -c 'import sys; sys.version_info >= (3, 9) or sys.exit("BASE must have PyPy 3.9+")' \
    && chmod -R a+rX . && pypy3 -m compileall -q .
USER 10001:10001
RUN pypy3 -S -m pubsub_matcher --help > /dev/null
ENV PYPY_GC_NURSERY=8MB PYPY_GC_INCREMENT_STEP=4MB PYPY_GC_MAJOR_COLLECT=1.4
EXPOSE 9443
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["pypy3", "-S", "/usr/local/lib/health.py", "matcher", "9443"]
ENTRYPOINT ["pypy3", "-S", "-m", "pubsub_matcher"]
CMD ["--ca", "/run/pubsub-sgx/keys/link-trust.pem", \
     "--cert", "/run/pubsub-sgx/keys/link-matcher.pem", \
     "--host", "0.0.0.0", "--port", "9443"]


FROM base AS python
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*


FROM python AS packages
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip \
    && pip install --no-cache-dir --target /opt/uv "uv>=0.9,<1"
ENV PATH=/opt/uv/bin:$PATH UV_PYTHON=/usr/bin/python3 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv export --quiet --frozen --no-dev --no-emit-project --output-file locked.txt \
    && uv pip install --require-hashes --target /opt/pubsub-sgx --requirement locked.txt


FROM packages AS pipeline-packages
RUN uv export --quiet --frozen --no-dev --no-emit-project --extra pipelines --output-file locked.txt \
    && uv pip install --require-hashes --target /opt/pubsub-sgx --requirement locked.txt


# A stage of its own, so that a change of our code does not fetch the dependencies again.
FROM packages AS code
COPY . .
# The wheel builds without complaint even if its packages are missing, so each is looked for first.
RUN python3 -c 'import os, sys, tomllib; \
wheel = tomllib.load(open("pyproject.toml", "rb"))["tool"]["hatch"]["build"]["targets"]["wheel"]; \
missing = [each for each in wheel["packages"] if not os.path.isfile(f"{each}/__init__.py")]; \
sys.exit(f"the build lacks {missing}; see .dockerignore" if missing else 0)' \
    && uv pip install --no-deps --target /opt/code .


FROM python AS pipeline
COPY --from=pipeline-packages /opt/pubsub-sgx /opt/pubsub-sgx
COPY --from=code /opt/code /opt/pubsub-sgx
RUN ln -s /opt/pubsub-sgx/bin/pubsub-sgx /usr/local/bin/
USER 10001:10001
RUN pubsub-sgx pipeline run --help > /dev/null
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-S", "/usr/local/lib/health.py", "pipeline", "/var/lib/pubsub-sgx"]
ENTRYPOINT ["pubsub-sgx"]
CMD ["pipeline", "run", "/run/pubsub-sgx/pipeline.toml", "--state", "/var/lib/pubsub-sgx"]


FROM python AS proxy
COPY --from=packages /opt/pubsub-sgx /opt/pubsub-sgx
COPY --from=code /opt/code /opt/pubsub-sgx
RUN ln -s /opt/pubsub-sgx/bin/pubsub-sgx /usr/local/bin/
USER 10001:10001
RUN pubsub-sgx proxy --help > /dev/null
ENV PUBSUB_SGX_DIR=/var/lib/pubsub-sgx PUBSUB_SGX_HOST=0.0.0.0 PUBSUB_SGX_PORT=8443
EXPOSE 8443
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-S", "/usr/local/lib/health.py", "proxy", "8443"]
ENTRYPOINT ["pubsub-sgx"]
CMD ["proxy"]
