# For a CUDA machine. This image has not been built or run: selfsum is tested on CPUs only.
# PyTorch's wheel brings its own CUDA libraries, so the host needs only a driver and NVIDIA's container toolkit.
FROM python:3.11-slim
# torch.compile needs a C++ compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ make && rm -rf /var/lib/apt/lists/*
WORKDIR /selfsum
COPY . .
RUN PIP_NO_CACHE_DIR=1 make setup
ENV PATH=/selfsum/.venv/bin:$PATH SELFSUM_RUNS_DIR=/data/runs HF_HOME=/data/huggingface
VOLUME /data
CMD ["make", "reproduce", "DATASET=xsum", "PRESET=thesis"]
