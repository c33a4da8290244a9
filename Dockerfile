# For the CPU:  docker build -t jaxlearn .
# For CUDA:     docker build -t jaxlearn --build-arg EXTRAS=cuda,dask .     (run it with --gpus all)
FROM python:3.14-slim AS build
ARG EXTRAS=dask
WORKDIR /source
COPY pyproject.toml README.md ./
COPY jaxlearn jaxlearn
COPY experiments experiments
RUN python -m venv /opt/jaxlearn && /opt/jaxlearn/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.14-slim
COPY --from=build /opt/jaxlearn /opt/jaxlearn
RUN useradd --create-home --uid 1000 researcher && install -d -o researcher /results
USER 1000
WORKDIR /results
ENV PATH=/opt/jaxlearn/bin:$PATH
ENTRYPOINT ["jaxlearn"]
CMD ["--help"]
