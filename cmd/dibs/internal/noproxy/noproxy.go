// Package noproxy keeps the traffic between a lab's voters away from web proxies. Importing it is enough.
//
// etcd has no setting against a proxy, and goes by net/http, which reads the proxy variables once for the whole process.
// The MCP server's initialiser has it do so before main. This package needs only net/http, and so is initialised earlier still.
// The webhook reads the variables by itself.
package noproxy

import (
	"net/http"
	"net/url"
	"os"
)

func init() {
	const name = "NO_PROXY"
	was, set := os.LookupEnv(name)
	_ = os.Setenv(name, "*") // only a name that is not valid fails
	_, _ = http.ProxyFromEnvironment(&http.Request{URL: &url.URL{}})
	if set {
		_ = os.Setenv(name, was)
	} else {
		_ = os.Unsetenv(name)
	}
}
