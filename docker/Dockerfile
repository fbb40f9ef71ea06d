# The benchmark image. From the project's root:
#   docker build -f docker/Dockerfile -t gpukm-bench .
#   docker run --rm --gpus all gpukm-bench > report.md
FROM nvidia/cuda:12.8.1-base-ubuntu24.04

# The wheels bring CUDA's libraries. Triton needs a C compiler and Python's headers at run time.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        cuda-sanitizer-12-8 g++ openjdk-17-jre-headless python3.12-dev python3.12-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:/usr/local/cuda/bin:$PATH
COPY docker/requirements.txt /opt/requirements.txt
RUN python3.12 -m venv /opt/venv && pip install --no-cache-dir --no-deps -r /opt/requirements.txt

RUN useradd --create-home bench
USER bench
COPY --chown=bench . /home/bench/gpukm
WORKDIR /home/bench/gpukm
ENV PYTHONPATH=/home/bench/gpukm
ENTRYPOINT ["docker/report"]
