// Package fields moves the rate-limit fields that forwardAuth put in a request to its response.
package fields

import (
	"context"
	"net/http"
)

var names = []string{
	"RateLimit",
	"RateLimit-Policy",
	"X-RateLimit-Limit",
	"X-RateLimit-Remaining",
	"X-RateLimit-Reset",
	"Access-Control-Expose-Headers",
}

// Config is empty, but Traefik asks every plugin for one.
type Config struct{}

func CreateConfig() *Config {
	return &Config{}
}

func New(_ context.Context, next http.Handler, _ *Config, _ string) (http.Handler, error) {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		for _, name := range names {
			if value := request.Header.Get(name); value != "" {
				response.Header().Set(name, value)
				request.Header.Del(name)
			}
		}
		next.ServeHTTP(response, request)
	}), nil
}
