# Build it from the repository's root: docker build -f apps/gateway/Dockerfile -t tokenweir-gateway .

FROM node:24-slim AS build
WORKDIR /source
COPY . .
RUN npm run pack:gateway
WORKDIR /app
RUN npm install --prefix /app --no-audit --no-fund /source/tokenweir-gateway-*.tgz

FROM node:24-slim
COPY --from=build /app /app
RUN mkdir /data && chown 1000:1000 /data

# These are variables, so that they still hold when the container is given arguments of its own.
ENV TOKENWEIR_HOST=0.0.0.0 TOKENWEIR_DATA=/data PORT=8080
ENV PATH=/app/node_modules/.bin:$PATH NODE_ENV=production

# This is the user `node`. Kubernetes can check `runAsNonRoot` only against a number.
USER 1000:1000
VOLUME /data
EXPOSE 8080
HEALTHCHECK --start-period=60s CMD ["node", "-e", "fetch('http://127.0.0.1:' + process.env.PORT + '/health').then(({ ok }) => process.exit(ok ? 0 : 1))"]

# With no shell before it, the gateway itself gets SIGTERM.
ENTRYPOINT ["tokenweir-gateway"]
CMD ["serve"]
