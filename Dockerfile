# One image for every part of Airflow, with the versions that requirements.txt locks.
FROM python:3.11-slim-bookworm

# LightGBM needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir uv && useradd --create-home --uid 50000 airflow \
    && install --directory --owner airflow /secrets
WORKDIR /opt/salvage

# The dependencies come first, so that a change to the code rebuilds only the last layers.
COPY pyproject.toml requirements.txt ./
RUN uv pip install --system --no-cache --compile-bytecode --constraints requirements.txt --requirements pyproject.toml \
    --extra s3 --extra postgres --extra celery --extra mlflow --extra openlineage --extra delta --extra iceberg \
    apache-airflow-providers-fab
COPY . .
RUN uv pip install --system --no-cache --compile-bytecode --no-deps .

USER airflow
ENV AIRFLOW_HOME=/home/airflow AIRFLOW_CONFIG=/secrets/airflow.cfg
# The kernels are cached in this user's home, so that no container compiles them during its first run.
RUN python -c "import salvage; salvage.compile_kernels()"
