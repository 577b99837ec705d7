# From the repository's root: docker build --file deploy/Dockerfile --tag fewfix:0.1.0 .
FROM python:3.15 AS build
RUN pip install --no-cache-dir uv && uv venv /opt/fewfix
ENV VIRTUAL_ENV=/opt/fewfix UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN uv pip install --torch-backend cpu --constraint constraints.txt --requirement pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM python:3.15-slim
COPY --from=build /opt/fewfix /opt/fewfix
RUN useradd --uid 10001 --user-group --home-dir /tmp fewfix
ENV PATH=/opt/fewfix/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["fewfix"]
CMD ["worker"]
