package gate

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// The routes of Ollama, vLLM and llama.cpp that use no GPU.
// Ollama unloads a model through its routes for generating, so an unload waits its turn, and so does a delete.
var (
	freeReads = []string{
		"/", "/api/version", "/api/tags", "/api/ps", "/api/status",
		"/v1/models", "/models", "/health", "/v1/health", "/ping", "/version", "/metrics", "/load", "/props",
	}
	freePosts = []string{"/api/show", "/api/pull", "/api/push", "/api/create", "/api/copy", "/api/me", "/tokenize", "/detokenize"}
)

// usesGPU is true of any route that is not known.
func usesGPU(r *http.Request) bool {
	route := path.Clean(r.URL.Path)
	blob := strings.HasPrefix(route, "/api/blobs/")
	switch r.Method {
	case http.MethodOptions:
		return false
	case http.MethodGet, http.MethodHead:
		return !blob && !slices.Contains(freeReads, route) && !strings.HasPrefix(route, "/v1/models/")
	case http.MethodPost:
		return !blob && !slices.Contains(freePosts, route)
	default:
		return true
	}
}
