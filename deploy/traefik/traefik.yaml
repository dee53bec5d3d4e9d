# Traefik on 8000 asks grantquota on 8080 about each call to the application on 3000.
# Tested with Traefik 3.7.1. While grantquota is down, calls get 500.
# Run it in this folder, with: traefik --configFile=traefik.yaml
# With no `api` key, there is no API and no dashboard.
global:
  checkNewVersion: false
  sendAnonymousUsage: false
log:
  level: INFO
entryPoints:
  web:
    address: 127.0.0.1:8000
providers:
  file:
    filename: routes.yaml
experimental:
  # Read from plugins-local/. Nothing is downloaded.
  localPlugins:
    fields:
      moduleName: grantquota/fields
