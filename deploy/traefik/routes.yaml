http:
  routers:
    # Send no other path to grantquota: a client that could reach /_quota/check would be believed as the proxy.
    grantquota:
      rule: PathRegexp(`^/_quota/(health$|status$|account(/|$))`)
      priority: 3
      service: grantquota
    preflight:
      rule: Method(`OPTIONS`) && HeaderRegexp(`Access-Control-Request-Method`, `.`)
      priority: 2
      middlewares: [no-body, check, fields]
      service: application
    application:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [check, fields, hide-cost]
      service: application

  middlewares:
    check:
      forwardAuth:
        address: http://127.0.0.1:8080/_quota/check
        trustForwardHeader: false
        # Traefik removes the client's headers that match, then puts those of the check's response in the request.
        authResponseHeadersRegex: (?i)^(grantquota-.*|cookie|ratelimit(-policy)?|x-ratelimit-(limit|remaining|reset)|access-control-expose-headers)$
    # Moves the rate-limit fields on from the request to the response, which forwardAuth cannot do.
    # If you cannot load plugins, remove it. Your application then gets those fields, and can copy them itself.
    fields:
      plugin:
        fields: {}
    # A cost that the application reports is not for the client.
    hide-cost:
      headers:
        customResponseHeaders:
          Grantquota-Cost: ""
    # A preflight is free, and a check cannot see whether it hides a body. A size of 0 would mean no limit.
    no-body:
      buffering:
        maxRequestBodyBytes: 1

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    grantquota:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8080
