FROM node:24-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-slim
ENV NODE_ENV=production
WORKDIR /app
COPY package.json LICENSE ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN chmod +x dist/cli/main.js \
  && ln -s /app/dist/cli/main.js /usr/local/bin/grantquota \
  && install -d -o node -g node /data

# The config is read from here, and the default SQLite file is written beside it.
WORKDIR /data
VOLUME /data
# The user `node`, by number, since Kubernetes cannot check runAsNonRoot against a name.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["grantquota"]
CMD ["serve"]
