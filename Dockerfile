# Any image with Python 3.11 or newer and its venv module will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/apportion \
    && /opt/apportion/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . \
    && /opt/apportion/bin/pip uninstall --yes pip setuptools \
    # The root file system is read-only, so Python could not cache this itself. Only what the operator
    # loads is compiled, which keeps the image small.
    && env -u PYTHONDONTWRITEBYTECODE /opt/apportion/bin/python -c "import apportion.main, apportion_controller.operator"

FROM ${BASE_IMAGE}
COPY --from=build /opt/apportion /opt/apportion
# The arrays are small, and a thread for each of a large node's cores would only cost memory.
ENV PATH=/opt/apportion/bin:/usr/local/bin:/usr/bin:/bin OPENBLAS_NUM_THREADS=1
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["apportion"]
CMD ["--help"]
