# The control plane: `kernelyard api`, `kernelyard operator` and the commands for administrators.
# The base is a Debian-like image with Python 3.15 or later.
ARG BASE=python:3.15-slim

# Extracts the dependency list, so that other edits to pyproject.toml do not invalidate the next stage's cache.
FROM ${BASE} AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    >/requirements.txt

FROM ${BASE} AS dependencies
ARG PIP_INDEX_URL PIP_NO_INDEX PIP_FIND_LINKS
COPY --from=requirements /requirements.txt /opt/kernelyard/
# The root filesystem is read-only, so a module that is not compiled here is compiled at every start.
# The -x patterns exclude modules that the servers never import, which are most of the source.
RUN useradd --uid 1000 --user-group --create-home kernelyard \
    && python3 -m venv /opt/kernelyard \
    && /opt/kernelyard/bin/pip install --no-cache-dir --no-compile -r /opt/kernelyard/requirements.txt \
    && python3 -m compileall -q -j0 -x '/(tests|debugpy|jedi|IPython)/|/kubernetes/(aio/)?client/(api|models)/' /opt/kernelyard \
    && python3 -m compileall -qq -x '/(test|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"

FROM dependencies AS build
ARG PIP_INDEX_URL PIP_NO_INDEX PIP_FIND_LINKS
RUN /opt/kernelyard/bin/pip install --no-cache-dir hatchling
COPY . /source
RUN /opt/kernelyard/bin/pip install --no-cache-dir --no-deps --no-build-isolation --prefix /built /source

FROM dependencies
ENV PATH=/opt/kernelyard/bin:$PATH
# The user "kernelyard". The kubelet needs a numeric id to verify runAsNonRoot.
USER 1000:1000
ENTRYPOINT ["kernelyard"]
COPY --from=build /built /opt/kernelyard
