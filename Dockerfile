# `--target trainer` builds the trainer's image. Without a target, this builds the operator's.
# Any image with Python 3.11 or newer and its venv module will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS source
WORKDIR /src
COPY . .
# pika is for the sample queue worker, which runs from this image as the other samples do.
RUN python3 -m venv /opt/apportion \
    && /opt/apportion/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . pika

FROM source AS build-operator
RUN /opt/apportion/bin/pip uninstall --yes pip setuptools \
    # The root file system is read-only, so Python could not cache this itself. Only what the operator
    # loads is compiled, which keeps the image small.
    && env -u PYTHONDONTWRITEBYTECODE /opt/apportion/bin/python -c "import apportion.main, apportion_controller.operator"

FROM source AS build-trainer
# PyPI's torch for Linux brings several GB of CUDA libraries, so it comes from PyTorch's index of CPU builds.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN /opt/apportion/bin/pip install --no-cache-dir --no-compile --no-deps --index-url "${TORCH_INDEX}" --constraint constraints.txt torch \
    && /opt/apportion/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt '.[train]' \
    && /opt/apportion/bin/pip uninstall --yes pip \
    && env -u PYTHONDONTWRITEBYTECODE /opt/apportion/bin/python -c "import apportion.main, apportion.commands.train.run, torch; assert not torch.version.cuda"

FROM ${BASE_IMAGE} AS runtime
# The arrays are small, and a thread for each of a large node's cores would only cost memory.
ENV PATH=/opt/apportion/bin:/usr/local/bin:/usr/bin:/bin OPENBLAS_NUM_THREADS=1
USER 65532:65532
ENTRYPOINT ["apportion"]
CMD ["--help"]

FROM runtime AS trainer
COPY --from=build-trainer /opt/apportion /opt/apportion
# Otherwise torch looks up the user's name for this folder, and the user has none.
ENV TORCHINDUCTOR_CACHE_DIR=/tmp/torch

FROM runtime AS operator
COPY --from=build-operator /opt/apportion /opt/apportion
EXPOSE 8080
