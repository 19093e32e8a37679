FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=pva
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/beamhelm
COPY pyproject.toml README.md ./
COPY service service
COPY sim_ioc sim_ioc
RUN /opt/beamhelm/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --home-dir /site --no-create-home beamhelm && install -d -o beamhelm /site
COPY --from=build /opt/beamhelm /opt/beamhelm
ENV PATH=/opt/beamhelm/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib
USER 10001
# Mount the folder that holds beamhelm.toml here.
WORKDIR /site
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["beamhelm", "status"]
ENTRYPOINT ["beamhelm"]
CMD ["run"]
